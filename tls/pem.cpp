#include "tls/pem.hpp"

namespace towline::tls {
namespace {

auto reader_of(const std::string& text) {
  return std::unique_ptr<BIO, decltype(&BIO_free)>(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())),
                                                   BIO_free);
}

// A password callback that always fails. Without it, OpenSSL would prompt on the terminal.
int no_password(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) {
  return -1;
}

}  // namespace

std::vector<OwnedX509> certificates_in(const std::string& pem) {
  const auto reader = reader_of(pem);
  std::vector<OwnedX509> found;
  while (auto* next = PEM_read_bio_X509(reader.get(), nullptr, no_password, nullptr))
    found.emplace_back(next, X509_free);
  return found;
}

OwnedKey private_key_in(const std::string& pem) {
  return {PEM_read_bio_PrivateKey(reader_of(pem).get(), nullptr, no_password, nullptr), EVP_PKEY_free};
}

}  // namespace towline::tls
