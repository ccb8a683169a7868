towline_layer(pump PUBLIC towline_net)
