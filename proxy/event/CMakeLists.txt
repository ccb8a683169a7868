towline_layer(event PUBLIC towline_config towline_os PRIVATE libuv::libuv Threads::Threads)
