towline_layer(config PUBLIC fmt::fmt PRIVATE libuv::libuv tomlplusplus::tomlplusplus yaml::yaml)
