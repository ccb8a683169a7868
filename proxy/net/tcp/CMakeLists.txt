towline_layer(tcp PUBLIC towline_net PRIVATE libuv::libuv)
