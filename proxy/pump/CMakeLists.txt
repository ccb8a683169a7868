towline_layer(pump PUBLIC towline_tcp)
