towline_layer(base PUBLIC fmt::fmt nlohmann_json::nlohmann_json PRIVATE libuv::libuv yaml::yaml)
