#pragma once

#include <string>
#include <string_view>

#include "proxy/base/problem.hpp"

// A k0s join token is a kubeconfig, in gzip, in base64.
namespace towline::cluster {

bool resembles_join_token(std::string_view text);
// It may be wrapped or quoted. A kubeconfig of over 1 MiB is refused.
Result<std::string> open_join_token(std::string_view text);
Result<std::string> seal_join_token(std::string_view kubeconfig);

}  // namespace towline::cluster
