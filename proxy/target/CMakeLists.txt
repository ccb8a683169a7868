towline_layer(target PUBLIC towline_pump towline_kube)
