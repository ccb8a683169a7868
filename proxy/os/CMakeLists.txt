towline_layer(os PUBLIC towline_base PRIVATE libuv::libuv spdlog::spdlog Threads::Threads)
