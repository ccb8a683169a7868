towline_layer(config PUBLIC towline_base PRIVATE tomlplusplus::tomlplusplus)
