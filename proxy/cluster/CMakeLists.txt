towline_layer(cluster PUBLIC towline_kube)
