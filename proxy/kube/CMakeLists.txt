towline_layer(kube PUBLIC towline_http PRIVATE nlohmann_json::nlohmann_json)
