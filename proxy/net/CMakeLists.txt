towline_layer(net PUBLIC towline_event PRIVATE libuv::libuv)
