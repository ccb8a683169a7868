towline_layer(tls PUBLIC towline_io PRIVATE OpenSSL::SSL OpenSSL::Crypto)
