towline_layer(kube PUBLIC towline_http)
