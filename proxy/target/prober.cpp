#include "proxy/target/prober.hpp"

#include "proxy/net/remote_connect.hpp"

namespace towline::target {

void Prober::add(const std::shared_ptr<Target>& target) {
  if (!unfinished_.insert(target).second) return;
  waiting_.push_back(target);
  timer_.start(Duration{0});
}

void Prober::launch() {
  std::erase_if(unresolved_, [this](const Weak& weak) {
    const auto target = weak.lock();
    if (target && target->provider().destinations().empty()) return false;
    waiting_.push_back(weak);
    return true;
  });
  if (!unresolved_.empty()) timer_.start(std::chrono::seconds(1));
  // `room` is counted up front: probes that fail at once would otherwise let the whole queue run in this iteration.
  for (auto room = at_once_ - probes_.size(); room > 0 && !waiting_.empty(); waiting_.pop_front()) {
    if (auto target = waiting_.front().lock()) {
      --room;
      probes_.emplace_back(*this, std::move(target)).start();
    } else {
      unfinished_.erase(waiting_.front());
    }
  }
}

Prober::Probe::Probe(Prober& prober, std::shared_ptr<Target> target)
    : prober_(prober),
      target_(std::move(target)),
      balancer_(prober.loop_, prober.local_addresses_, {target_.get()}),
      dialer_(prober.loop_, balancer_, {}, target_->probe_client(), *this) {}

void Prober::Probe::on_dialled(std::unique_ptr<net::Socket> socket) {
  socket_ = std::move(socket);
  socket_->set_callbacks(*this);
  on_ready();
}

// Records the result. Through a tunnel, this waits for the agent to report its own dial.
void Prober::Probe::on_ready() {
  const auto state = net::connect_state(*socket_);
  if (state == net::ConnectState::pending && !socket_->error()) return;
  if (state == net::ConnectState::connected || state == net::ConnectState::unproven)
    target_->record_accepted(dialer_.chosen().destination);
  if (state == net::ConnectState::refused)
    target_->record_failure(dialer_.chosen().destination, socket_->failure_reason());
  socket_->reset_on_close(false);
  socket_.reset();
  prober_.unfinished_.erase(target_);
  finish();
}

void Prober::Probe::on_dial_failed() {
  if (target_->provider().destinations().empty()) {
    target_->record_unresolved();
    prober_.unresolved_.push_back(target_);
  } else {
    prober_.unfinished_.erase(target_);
  }
  finish();
}

void Prober::Probe::finish() {
  prober_.loop_.deferred_delete(prober_.probes_, *this);
  prober_.timer_.start(Duration{0});
}

}  // namespace towline::target
