#include "tls/certificate.hpp"

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include <algorithm>

#include "proxy/base/ip.hpp"
#include "tls/pem.hpp"

namespace towline::tls {
namespace {

std::span<const std::uint8_t> bytes_of(const ASN1_STRING* string) {
  return {ASN1_STRING_get0_data(string), static_cast<std::size_t>(ASN1_STRING_length(string))};
}

Certificate::Time time_of(const ASN1_TIME* time) {
  const Owned<ASN1_TIME> epoch(ASN1_TIME_set(nullptr, 0), ASN1_TIME_free);
  int days = 0;
  int seconds = 0;
  ASN1_TIME_diff(&days, &seconds, epoch.get(), time);
  return Certificate::Time(std::chrono::days(days) + std::chrono::seconds(seconds));
}

}  // namespace

Certificate::Certificate(X509* shared) : x509_(shared, X509_free) {
  X509_up_ref(shared);
}

bool Certificate::operator==(const Certificate& other) const {
  return X509_cmp(x509_.get(), other.x509_.get()) == 0;
}

bool Certificate::covers(const std::string& host) const {
  if (const auto address = IpAddress::parse(host))
    return X509_check_ip(x509_.get(), address->bytes().data(), address->bytes().size(), 0) == 1;
  const auto size = host.size() - (host.ends_with('.') ? 1 : 0);
  return X509_check_host(x509_.get(), host.data(), size,
                         X509_CHECK_FLAG_NEVER_CHECK_SUBJECT | X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, nullptr) == 1;
}

std::vector<std::string> Certificate::names() const {
  auto* extension = X509_get_ext_d2i(x509_.get(), NID_subject_alt_name, nullptr, nullptr);
  const Owned<GENERAL_NAMES> list(static_cast<GENERAL_NAMES*>(extension), GENERAL_NAMES_free);
  std::vector<std::string> found;
  for (int i = 0; i < sk_GENERAL_NAME_num(list.get()); ++i) {
    int type = 0;
    const auto* value = GENERAL_NAME_get0_value(sk_GENERAL_NAME_value(list.get(), i), &type);
    if (type != GEN_DNS && type != GEN_IPADD) continue;
    const auto bytes = bytes_of(static_cast<const ASN1_STRING*>(value));
    if (type == GEN_DNS) {
      found.emplace_back(bytes.begin(), bytes.end());
    } else if (bytes.size() == 4 || bytes.size() == 16) {
      found.push_back(IpAddress::from_bytes(bytes).text());
    }
  }
  return found;
}

std::string Certificate::name_part(Name of, const char* attribute) const {
  const auto* name = of == Name::subject ? X509_get_subject_name(x509_.get()) : X509_get_issuer_name(x509_.get());
  const int index = X509_NAME_get_index_by_NID(name, OBJ_sn2nid(attribute), -1);
  if (index < 0) return {};
  const auto bytes = bytes_of(X509_NAME_ENTRY_get_data(X509_NAME_get_entry(name, index)));
  return {bytes.begin(), bytes.end()};
}

std::string Certificate::authority_key_id() const {
  const auto* id = X509_get0_authority_key_id(x509_.get());
  const auto bytes = id == nullptr ? std::span<const std::uint8_t>() : bytes_of(id);
  return {bytes.begin(), bytes.end()};
}

bool Certificate::is_signed_by(const std::string& authorities) const {
  const bool verified = std::ranges::any_of(certificates_in(authorities), [this](const Owned<X509>& authority) {
    return X509_verify(x509_.get(), X509_get0_pubkey(authority.get())) == 1;
  });
  ERR_clear_error();
  return verified;
}

Certificate::Time Certificate::not_before() const {
  return time_of(X509_get0_notBefore(x509_.get()));
}

Certificate::Time Certificate::not_after() const {
  return time_of(X509_get0_notAfter(x509_.get()));
}

}  // namespace towline::tls
