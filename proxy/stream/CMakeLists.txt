towline_layer(stream PUBLIC towline_route towline_pump)
