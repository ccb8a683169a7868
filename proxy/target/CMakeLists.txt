towline_layer(target PUBLIC towline_pump)
