towline_layer(datagram PUBLIC towline_tcp PRIVATE libuv::libuv)
