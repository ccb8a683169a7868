towline_layer(target PUBLIC towline_http)
