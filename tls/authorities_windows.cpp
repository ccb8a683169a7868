#include <windows.h>
// Must come after windows.h, and before OpenSSL, which undefines the macros of wincrypt.h that clash with its names.
#include <wincrypt.h>
//
#include <openssl/ssl.h>

#include <array>
#include <span>

#include "proxy/os/win32_windows.hpp"
#include "tls/client_context.hpp"

// Windows fetches most of its root certificates when a chain first needs them, so its store cannot simply be listed.
namespace towline::tls {
namespace {

using WindowsCertificate = win32::Owned<PCCERT_CONTEXT, CertFreeCertificateContext>;
using WindowsChain = win32::Owned<PCCERT_CHAIN_CONTEXT, CertFreeCertificateChain>;

// The caller's thread waits while Windows fetches a root, which it does once. It is asked to give up after this long.
constexpr DWORD kFetchRootMs = 3000;

void close_store(HCERTSTORE store) {
  CertCloseStore(store, 0);
}

WindowsCertificate add_to_store(HCERTSTORE store, const X509* certificate) {
  unsigned char* bytes = nullptr;
  const int size = i2d_X509(certificate, &bytes);
  PCCERT_CONTEXT added = nullptr;
  if (size > 0) {
    CertAddEncodedCertificateToStore(store, X509_ASN_ENCODING, bytes, static_cast<DWORD>(size), CERT_STORE_ADD_ALWAYS,
                                     &added);
  }
  OPENSSL_free(bytes);
  return WindowsCertificate(added);
}

// The chain from the server's certificate to a root that Windows trusts for servers; null if there is none.
WindowsChain trusted_chain(X509_STORE_CTX* verification) {
  const win32::Owned<HCERTSTORE, close_store> shown(CertOpenStore(CERT_STORE_PROV_MEMORY, 0, 0, 0, nullptr));
  const auto leaf = shown ? add_to_store(shown.get(), X509_STORE_CTX_get0_cert(verification)) : nullptr;
  if (!leaf) return nullptr;
  const auto* others = X509_STORE_CTX_get0_untrusted(verification);
  for (int i = 0; i < sk_X509_num(others); ++i) add_to_store(shown.get(), sk_X509_value(others, i));
  std::string server_use = szOID_PKIX_KP_SERVER_AUTH;
  std::array uses{server_use.data()};
  CERT_CHAIN_PARA wanted{};
  wanted.cbSize = sizeof(wanted);
  wanted.RequestedUsage.Usage = {.cUsageIdentifier = uses.size(), .rgpszUsageIdentifier = uses.data()};
  wanted.dwUrlRetrievalTimeout = kFetchRootMs;
  PCCERT_CHAIN_CONTEXT built = nullptr;
  // With AIA, Windows would fetch from any address that the server's certificate names.
  CertGetCertificateChain(nullptr, leaf.get(), nullptr, shown.get(), &wanted, CERT_CHAIN_DISABLE_AIA, nullptr, &built);
  WindowsChain chain(built);
  // OpenSSL checks the dates again, and then names that as the cause.
  return chain && (chain->TrustStatus.dwErrorStatus & ~DWORD{CERT_TRUST_IS_NOT_TIME_VALID}) == 0 ? std::move(chain)
                                                                                                 : nullptr;
}

// Windows only chooses the authorities. OpenSSL then verifies the chain and the name, as it does on Linux.
int verify_with_windows(X509_STORE_CTX* verification, void* /*argument*/) {
  auto* authorities = sk_X509_new_null();
  if (const auto chain = trusted_chain(verification); chain && authorities != nullptr) {
    const auto& path = **chain->rgpChain;
    for (const auto* element : std::span(path.rgpElement, path.cElement)) {
      const unsigned char* bytes = element->pCertContext->pbCertEncoded;
      auto* certificate = d2i_X509(nullptr, &bytes, static_cast<long>(element->pCertContext->cbCertEncoded));
      if (certificate != nullptr && sk_X509_push(authorities, certificate) <= 0) X509_free(certificate);
    }
  }
  X509_STORE_CTX_set0_trusted_stack(verification, authorities);
  const int verified = X509_verify_cert(verification);
  X509_STORE_CTX_set0_trusted_stack(verification, nullptr);
  sk_X509_pop_free(authorities, X509_free);
  return verified > 0 ? 1 : 0;
}

}  // namespace

void trust_system_authorities(SSL_CTX* context) {
  SSL_CTX_set_cert_verify_callback(context, verify_with_windows, nullptr);
}

}  // namespace towline::tls
