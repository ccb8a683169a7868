towline_layer(admin PUBLIC towline_route PRIVATE nlohmann_json::nlohmann_json)
