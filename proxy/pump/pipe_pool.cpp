#include "proxy/pump/pipe_pool.hpp"

namespace towline::pump {
namespace {

constexpr std::size_t kMaxIdle = 16;
constexpr std::chrono::seconds kPauseAfterShortage{1};

}  // namespace

PipePool::Lease PipePool::borrow() {
  if (max_ == 0) return {};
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
  if (loop_.now() < next_open_) return nullptr;
  auto pipe = lent_ < max_ ? net::Pipe::open() : nullptr;
  if (pipe) return pipe;
  next_open_ = loop_.now() + kPauseAfterShortage;
  if (lent_ < max_) {
    shortage_log_.write(log::Level::warning,
                        "copying instead of splicing: the system gives no large pipe; raise fs.pipe-user-pages-soft, "
                        "fs.pipe-max-size or the descriptor limit");
  } else {
    shortage_log_.write(log::Level::info,
                        fmt::format("copying instead of splicing: slow readers hold all {} pipes", max_));
  }
  return nullptr;
}

void PipePool::take_back(std::unique_ptr<net::Pipe> pipe) {
  --lent_;
  // A pipe with bytes in it is closed: its next user would get another stream's data.
  if (pipe->size() == 0 && idle_.size() < kMaxIdle) idle_.push_back(std::move(pipe));
}

}  // namespace towline::pump
