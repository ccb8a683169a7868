towline_layer(tunnel PUBLIC towline_route PRIVATE nlohmann_json::nlohmann_json)
