towline_layer(rewrite PUBLIC towline_cluster PRIVATE ZLIB::ZLIB)
