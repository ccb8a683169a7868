#pragma once

#include <openssl/pem.h>

#include <memory>
#include <string>
#include <vector>

// Owners of OpenSSL's objects, and helpers that read them from PEM text. For use in tls/ only.
namespace towline::tls {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

inline Owned<BIO> reader_of(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_vfree};
}

// A password callback that always fails. Without it, OpenSSL would prompt on the terminal.
inline int no_password(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) {
  return -1;
}

inline std::vector<Owned<X509>> certificates_in(const std::string& pem) {
  const auto reader = reader_of(pem);
  std::vector<Owned<X509>> found;
  while (auto* next = PEM_read_bio_X509(reader.get(), nullptr, no_password, nullptr))
    found.emplace_back(next, X509_free);
  return found;
}

// The private key in `pem`. Null if there is none, or if it is encrypted.
inline Owned<EVP_PKEY> private_key_in(const std::string& pem) {
  return {PEM_read_bio_PrivateKey(reader_of(pem).get(), nullptr, no_password, nullptr), EVP_PKEY_free};
}

}  // namespace towline::tls
