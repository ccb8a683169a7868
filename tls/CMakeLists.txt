towline_layer(tls PUBLIC towline_tcp PRIVATE OpenSSL::SSL OpenSSL::Crypto)
