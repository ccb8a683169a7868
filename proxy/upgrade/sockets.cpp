#include "proxy/upgrade/sockets.hpp"

namespace towline::upgrade {
namespace {

using net::IoResult;

class FailedSocket final : public net::Socket {
 public:
  FailedSocket() {
    set_connected();
    fail(Error::aborted());
  }

  IoResult read(std::span<char> /*buffer*/) override { return {.status = IoResult::failed}; }
  IoResult write(std::span<const char> /*bytes*/) override { return {.status = IoResult::failed}; }
  void shutdown_write() override {}
  [[nodiscard]] std::size_t unsent() const override { return 0; }
  void yield() override {}

 private:
  void apply_linger(bool /*reset*/) override {}
};

}  // namespace

std::unique_ptr<net::Socket> RestoredSockets::take(saved::SocketId id) {
  if (id == 0) return nullptr;
  const auto found = sockets_.find(id);
  if (found != sockets_.end() && found->second) return std::move(found->second);
  return std::make_unique<FailedSocket>();
}

}  // namespace towline::upgrade
