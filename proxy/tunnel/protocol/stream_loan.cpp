#include "proxy/tunnel/protocol/stream_loan.hpp"

namespace towline::tunnel {

StreamLoan::StreamLoan(Node stream, net::Stay& stay, std::weak_ptr<Lender> lender)
    : stream_(std::move(stream)), stay_(stay), lender_(std::move(lender)), time_(stream_.mapped().time()) {
  stream_.mapped().loan_ = this;
  stream_.mapped().link_socket()->movable()->leave_main_loop(stay);
}

Error StreamLoan::join_worker(event::Loop& loop) {
  mark_pending();
  return stream_.mapped().link_socket()->movable()->join_worker(loop);
}

void StreamLoan::leave_worker() {
  run_pending_.cancel();
  if (auto* link = stream_.mapped().link_socket()) link->movable()->leave_worker();
}

void StreamLoan::rejoin_main_loop(event::Loop& loop) {
  if (auto* link = stream_.mapped().link_socket()) link->movable()->rejoin_main_loop(loop);
  stream_.mapped().loan_ = nullptr;
  if (const auto lender = lender_.lock()) lender->take_back(std::move(stream_));
  stream_ = {};  // without a session, this fails its user's socket
}

void StreamLoan::on_status(const Status& status, const Window::Time& time) {
  time_ = time;
  stream_.mapped().on_status(status);
}

// What Session::run_pending() does for a stream on the main loop.
void StreamLoan::run_pending() {
  auto& stream = stream_.mapped();
  if (!stream.steady()) {
    end();
    return;
  }
  if (const auto status = stream.report(false)) {
    stay_.post_to_main_loop([weak = lender_, reported = *status] {
      if (const auto lender = weak.lock()) lender->send_status(reported);
    });
  }
  stream.wake_user();
}

}  // namespace towline::tunnel
