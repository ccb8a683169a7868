towline_layer(udp PUBLIC towline_route)
