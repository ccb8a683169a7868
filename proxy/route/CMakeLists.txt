towline_layer(route PUBLIC towline_discovery)
