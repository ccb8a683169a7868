towline_layer(tls PUBLIC towline_io)
