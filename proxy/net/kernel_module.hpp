#pragma once

#include <string>

namespace towline::net {

// Whether Linux has the module built in or loaded, or would load it when needed. It blocks. A module that is built in
// shows only if it has a parameter or a version, as ipip, vxlan and wireguard do.
bool has_kernel_module(const std::string& name);
// Some containers hide the modules, so that the kernel seems to have none.
bool can_see_kernel_modules();

}  // namespace towline::net
