towline_layer(io PUBLIC towline_config PRIVATE libuv::libuv spdlog::spdlog nlohmann_json::nlohmann_json Threads::Threads)
