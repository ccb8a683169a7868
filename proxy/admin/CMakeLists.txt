towline_layer(admin PUBLIC towline_tunnel PRIVATE nlohmann_json::nlohmann_json)
