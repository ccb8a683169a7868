#include "proxy/pump/pipe_pool.hpp"

#include "proxy/event/async_queue.hpp"

namespace towline::pump {
namespace {

constexpr std::size_t kMaxIdle = 16;
constexpr std::chrono::seconds kPauseAfterShortage{1};

}  // namespace

PipePool::Lease PipePool::borrow() {
  if (max_ == 0) return {};
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<net::Pipe> pipe;
  if (idle_.empty()) {
    pipe = open();
  } else {
    pipe = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!pipe) {
    ++shortages_;
    return {};
  }
  ++lent_;
  return Lease(pipe.release(), GiveBack{this});
}

std::unique_ptr<net::Pipe> PipePool::open() {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_open_) return nullptr;
  auto pipe = lent_ < max_ ? net::Pipe::open() : nullptr;
  if (pipe) return pipe;
  next_open_ = now + kPauseAfterShortage;
  if (lent_ < max_) {
    log_shortage(
        log::Level::warning,
        "the system gives no large pipe; raise fs.pipe-user-pages-soft, fs.pipe-max-size or the descriptor limit");
  } else {
    log_shortage(log::Level::info, fmt::format("slow readers hold all {} pipes", max_));
  }
  return nullptr;
}

void PipePool::log_shortage(log::Level level, std::string why) {
  loop_.async_queue()->post([weak = std::weak_ptr(shortage_log_), level, reason = std::move(why)] {
    if (const auto throttle = weak.lock()) throttle->write(level, "copying instead of splicing: " + reason);
  });
}

bool PipePool::has_spare() const {
  const std::scoped_lock lock(mutex_);
  return !idle_.empty() || (lent_ < max_ && std::chrono::steady_clock::now() >= next_open_);
}

std::size_t PipePool::idle() const {
  const std::scoped_lock lock(mutex_);
  return idle_.size();
}

void PipePool::close_idle() {
  const std::scoped_lock lock(mutex_);
  idle_.clear();
}

void PipePool::take_back(std::unique_ptr<net::Pipe> pipe) {
  const std::scoped_lock lock(mutex_);
  --lent_;
  // A pipe with bytes in it is closed: its next user would get another stream's data.
  if (pipe->size() == 0 && idle_.size() < kMaxIdle) idle_.push_back(std::move(pipe));
}

}  // namespace towline::pump
