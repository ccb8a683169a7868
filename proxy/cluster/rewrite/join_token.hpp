#pragma once

#include <string>
#include <string_view>

#include "proxy/base/problem.hpp"

// A k0s join token is a kubeconfig, in gzip, in base64.
namespace towline::cluster {

bool resembles_join_token(std::string_view text);
// Decodes a token, which may be line-wrapped or quoted, to its kubeconfig. A kubeconfig of over 1 MiB is refused.
Result<std::string> decode_join_token(std::string_view text);
Result<std::string> encode_join_token(std::string_view kubeconfig);

}  // namespace towline::cluster
