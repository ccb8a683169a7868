towline_layer(egress PUBLIC towline_http)
