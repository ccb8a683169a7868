#include <openssl/x509.h>

#include "tls/client_context.hpp"

namespace towline::tls {

void trust_system_authorities(X509_STORE* store) {
  X509_STORE_set_default_paths(store);
}

}  // namespace towline::tls
