#include <windows.h>
// Must come after windows.h, and before OpenSSL, which undefines the macros of wincrypt.h that clash with its names.
#include <wincrypt.h>
//
#include <openssl/x509.h>

#include "tls/client_context.hpp"

namespace towline::tls {

void trust_system_authorities(X509_STORE* store) {
  auto* roots = CertOpenSystemStoreW(0, L"ROOT");
  if (roots == nullptr) return;
  for (const CERT_CONTEXT* entry = nullptr; (entry = CertEnumCertificatesInStore(roots, entry)) != nullptr;) {
    const unsigned char* bytes = entry->pbCertEncoded;
    auto* certificate = d2i_X509(nullptr, &bytes, static_cast<long>(entry->cbCertEncoded));
    if (certificate != nullptr) X509_STORE_add_cert(store, certificate);
    X509_free(certificate);
  }
  CertCloseStore(roots, 0);
}

}  // namespace towline::tls
