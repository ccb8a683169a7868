#pragma once

#include <expected>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "proxy/base/error.hpp"
#include "proxy/event/loop.hpp"

struct uv_pipe_s;

// A server for other processes of the same user: each client sends one line and gets one answer. It needs no file,
// since it listens on an abstract socket (Linux) or a named pipe (Windows).
namespace towline::net {

class LocalServer {
 public:
  // Sends the answer. It may be called after the handler has returned, even after the server is destroyed.
  using Reply = std::function<void(std::string)>;
  using Handler = std::function<void(const std::string& request, Reply)>;

  // With `inherited`, it takes over the descriptor of the previous program's server, and with that its waiting clients.
  static std::expected<std::unique_ptr<LocalServer>, Error> open(event::Loop& loop, const std::string& name,
                                                                 int inherited, Handler handler);
  virtual ~LocalServer() = default;
  [[nodiscard]] virtual std::optional<std::uint32_t> descriptor() const = 0;
};

struct LocalAddress {
  std::string path;
  std::string name;  // empty on Windows, where the path does not include it
  std::uint64_t pid = 0;
};

// The client side. These three functions block.
std::vector<LocalAddress> list_local_servers();
// Whether the server is this user's own, or an installed service. Any other user can take any name or claim any pid.
bool is_trusted_server(const LocalAddress& address);
// Sends `request` and returns the answer. Fails with `denied` if the server is another user's.
std::expected<std::string, Error> ask_local_server(const LocalAddress& address, const std::string& request,
                                                   Duration limit);

// The platform-specific parts of LocalServer.
Error bind_local(uv_pipe_s* pipe, const std::string& name);
bool may_use_local(uv_pipe_s* accepted);
std::optional<std::uint32_t> descriptor_of_local(uv_pipe_s* pipe);
constexpr std::size_t kMaxLocalAnswer = std::size_t{64} << 20U;

}  // namespace towline::net
