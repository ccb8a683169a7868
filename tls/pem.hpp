#pragma once

#include <openssl/pem.h>

#include <memory>
#include <string>
#include <vector>

// Owners of OpenSSL's objects, and helpers that read them from PEM text. For use in tls/ only.
namespace towline::tls {

using OwnedX509 = std::unique_ptr<X509, decltype(&X509_free)>;
using OwnedKey = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;

std::vector<OwnedX509> certificates_in(const std::string& pem);
// The private key in `pem`. Null if there is none, or if it is encrypted.
OwnedKey private_key_in(const std::string& pem);

}  // namespace towline::tls
