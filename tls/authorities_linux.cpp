#include <openssl/ssl.h>

#include "tls/client_context.hpp"

namespace towline::tls {

void trust_system_authorities(SSL_CTX* context) {
  SSL_CTX_set_default_verify_paths(context);
}

}  // namespace towline::tls
