towline_layer(http PUBLIC towline_tls PRIVATE llhttp::llhttp wslay::wslay)
