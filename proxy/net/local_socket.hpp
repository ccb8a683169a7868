#pragma once

#include <expected>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "proxy/base/error.hpp"
#include "proxy/event/loop.hpp"

struct uv_pipe_s;

// One line in and one answer out, between processes of one user. It needs no file: an abstract socket, or a named pipe.
namespace towline::net {

class LocalServer {
 public:
  // It may be called later, or after the server has gone.
  using Reply = std::function<void(std::string)>;
  using Handler = std::function<void(const std::string& request, Reply)>;

  static std::expected<std::unique_ptr<LocalServer>, Error> open(event::Loop& loop, const std::string& name,
                                                                 Handler handler);
  virtual ~LocalServer() = default;
};

struct LocalAddress {
  std::string path;
  std::string name;  // empty where only the server can tell
  std::uint64_t pid = 0;
};

// These block.
std::vector<LocalAddress> list_local_servers();
// Whether the server is this user's own, or an installed service. Any other user can take any name or claim any pid.
bool is_trusted_server(const LocalAddress& address);
// The error is `denied` for another user's.
std::expected<std::string, Error> ask_local_server(const LocalAddress& address, const std::string& request,
                                                   Duration limit);

// For LocalServer.
Error bind_local(uv_pipe_s* pipe, const std::string& name);
bool may_use_local(uv_pipe_s* accepted);
constexpr std::size_t kMaxLocalAnswer = std::size_t{64} << 20U;

}  // namespace towline::net
