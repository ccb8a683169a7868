#include "proxy/pump/pipe_pool.hpp"

namespace towline::pump {
namespace {

constexpr std::chrono::seconds kPauseAfterShortage{1};

}  // namespace

PipePool::Lease PipePool::borrow() {
  if (max_ == 0) return {};
  auto pipe = idle_.take();
  if (!pipe) pipe = open();
  if (!pipe) ++shortages_;
  return Lease(pipe.release(), GiveBack{this});
}

std::unique_ptr<net::Pipe> PipePool::open() {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_open_.load()) return nullptr;
  const bool allowed = open_++ < max_;
  if (auto pipe = allowed ? net::Pipe::open() : nullptr) return pipe;
  --open_;
  next_open_ = now + kPauseAfterShortage;
  if (allowed) {
    log_shortage(
        log::Level::warning,
        "the system gives no large pipe; raise fs.pipe-user-pages-soft, fs.pipe-max-size or the descriptor limit");
  } else {
    log_shortage(log::Level::info, fmt::format("slow readers hold all {} pipes", max_));
  }
  return nullptr;
}

void PipePool::log_shortage(log::Level level, std::string why) {
  mailbox_->post([weak = std::weak_ptr(shortage_log_), level, reason = std::move(why)] {
    if (const auto throttle = weak.lock()) throttle->write(level, "copying instead of splicing: " + reason);
  });
}

bool PipePool::has_spare() const {
  return idle() > 0 || (open_ < max_ && std::chrono::steady_clock::now() >= next_open_.load());
}

void PipePool::close_idle() {
  while (idle_.take()) --open_;
}

void PipePool::take_back(std::unique_ptr<net::Pipe> pipe) {
  // A pipe with bytes in it is closed: its next user would get another stream's data.
  if (pipe->size() > 0 || !idle_.put(std::move(pipe))) --open_;
}

}  // namespace towline::pump
