towline_layer(cluster PUBLIC towline_admin PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)
