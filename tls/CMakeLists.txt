towline_layer(tls PUBLIC towline_net PRIVATE OpenSSL::SSL OpenSSL::Crypto)
