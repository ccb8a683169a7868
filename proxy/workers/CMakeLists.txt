towline_layer(workers PUBLIC towline_pump)
