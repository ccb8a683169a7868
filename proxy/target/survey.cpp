#include "proxy/target/survey.hpp"

namespace towline::target {

void Survey::add(Target& target) {
  waiting_.push_back(&target);
  launch();
}

void Survey::launch() {
  probes_.remove_if([](const Probe& probe) { return probe.done(); });
  std::erase_if(unresolved_, [this](Target* target) {
    if (!target->source().places().empty()) waiting_.push_back(target);
    return !target->source().places().empty();
  });
  if (!unresolved_.empty()) timer_.start(std::chrono::seconds(1));
  for (; !waiting_.empty() && probes_.size() < at_once_; waiting_.pop_front()) {
    probes_.emplace_back(*this, *waiting_.front());
  }
}

Survey::Probe::Probe(Survey& survey, Target& target)
    : survey_(survey),
      pool_(survey.loop_, survey.this_host_, {&target}),
      dial_(survey.loop_, pool_, Duration{0}, *this) {
  dial_.start();
}

void Survey::Probe::on_dialled(std::unique_ptr<io::Socket> socket) {
  socket->reset_on_close(false);
  finish();
}

void Survey::Probe::on_dial_failed() {
  if (auto& target = *pool_.targets().front(); target.source().places().empty()) {
    target.note_unresolved();
    survey_.unresolved_.push_back(&target);
  }
  finish();
}

void Survey::Probe::finish() {
  done_ = true;
  survey_.timer_.start(Duration{0});
}

}  // namespace towline::target
