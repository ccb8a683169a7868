#include "proxy/workers/pool.hpp"

#include <algorithm>

#include "proxy/base/memory.hpp"
#include "proxy/os/log.hpp"
#include "proxy/os/scheduling.hpp"

namespace towline::workers {
namespace {

constexpr std::chrono::seconds kPauseAfterFailedStart{60};

}  // namespace

Pool::Pool(pump::Resources& main, std::size_t limit)
    : main_(main),
      limit_(limit),
      limit_beside_messages_(std::min(limit, std::max<std::size_t>(os::usable_cores() - 1, 1))) {}

// Starts another worker if each has work. Beside small messages, one core is left to them.
Worker* Pool::choose() {
  if (recall_.use_count() > 1) return nullptr;
  const auto now = main_.loop.now();
  const auto limit = messages_.lately(now) ? limit_beside_messages_ : limit_;
  const auto usable = std::span(workers_).first(std::min(workers_.size(), limit));
  const auto found = std::ranges::min_element(usable, {}, &Worker::load);
  auto* best = found == usable.end() ? nullptr : found->get();
  if ((best != nullptr && best->load() == 0) || usable.size() == limit || now < next_start_) return best;
  if (auto started = memory::has_headroom() ? Worker::start(main_, messages_) : nullptr)
    return workers_.emplace_back(std::move(started)).get();
  next_start_ = now + kPauseAfterFailedStart;
  log::warning(
      "cannot start a thread for bulk streams, so they go on with fewer; raise this process's limits on threads and "
      "memory, or set threads to {}",
      workers_.size() + 1);
  return best;
}

void Pool::call_when_caught_up(event::Task task) {
  const auto left = std::make_shared<std::pair<std::size_t, event::Task>>(workers_.size() + 1, std::move(task));
  const auto count_down = [left] {
    if (--left->first == 0) left->second();
  };
  for (const auto& worker : workers_) worker->call_when_caught_up(count_down);
  count_down();
}

Pool::Recall Pool::recall_all() {
  for (const auto& worker : workers_) worker->recall_all();
  return recall_;
}

}  // namespace towline::workers
