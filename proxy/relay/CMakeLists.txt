towline_layer(relay PUBLIC towline_stream towline_udp)
