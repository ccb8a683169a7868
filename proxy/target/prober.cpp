#include "proxy/target/prober.hpp"

namespace towline::target {

void Survey::add(const std::shared_ptr<Target>& target) {
  if (!unfinished_.insert(target).second) return;
  waiting_.push_back(target);
  timer_.start(Duration{0});
}

void Survey::launch() {
  probes_.remove_if([](const Probe& probe) { return probe.done(); });
  std::erase_if(unresolved_, [this](const Weak& weak) {
    const auto target = weak.lock();
    if (target && target->source().places().empty()) return false;
    waiting_.push_back(weak);
    return true;
  });
  if (!unresolved_.empty()) timer_.start(std::chrono::seconds(1));
  for (; !waiting_.empty() && probes_.size() < at_once_; waiting_.pop_front()) {
    if (auto target = waiting_.front().lock()) {
      probes_.emplace_back(*this, std::move(target));
    } else {
      unfinished_.erase(waiting_.front());
    }
  }
}

Survey::Probe::Probe(Survey& survey, std::shared_ptr<Target> target)
    : survey_(survey),
      target_(std::move(target)),
      pool_(survey.loop_, survey.this_host_, {target_.get()}),
      dial_(survey.loop_, pool_, Duration{0}, target_->own_call(), *this) {
  dial_.start();
}

void Survey::Probe::on_dialled(std::unique_ptr<io::Socket> socket) {
  socket_ = std::move(socket);
  socket_->observe(*this);
  on_ready();
}

// Through a tunnel, it takes the agent's word.
void Survey::Probe::on_ready() {
  const auto reach = socket_->reach();
  if (reach == io::Socket::Reach::pending && !socket_->error()) return;
  if (reach == io::Socket::Reach::reached || reach == io::Socket::Reach::unproven)
    target_->note_accepted(dial_.chosen().place);
  if (reach == io::Socket::Reach::refused) target_->note_failure(dial_.chosen().place, socket_->refusal());
  socket_->reset_on_close(false);
  socket_.reset();
  survey_.unfinished_.erase(target_);
  finish();
}

void Survey::Probe::on_dial_failed() {
  if (target_->source().places().empty()) {
    target_->note_unresolved();
    survey_.unresolved_.push_back(target_);
  } else {
    survey_.unfinished_.erase(target_);
  }
  finish();
}

void Survey::Probe::finish() {
  done_ = true;
  survey_.timer_.start(Duration{0});
}

}  // namespace towline::target
