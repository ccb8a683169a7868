towline_layer(base PUBLIC fmt::fmt nlohmann_json::nlohmann_json PRIVATE libuv::libuv utf8::utf8 yaml::yaml)
