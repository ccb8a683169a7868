#pragma once

#include <memory>
#include <vector>

#include "proxy/workers/worker.hpp"

namespace towline::workers {

// The workers that take bulk off the main loop. They start when first needed.
class Pool {
 public:
  // What each worker's loop takes.
  static constexpr std::size_t kDescriptorsEach = 6;

  // While one lives, no transfer leaves the main loop.
  using Recall = std::shared_ptr<void>;

  // `main` are the resources of the main loop.
  Pool(pump::Resources& main, std::size_t limit);

  // The worker that should get the next transfer. Null if that should stay on the main loop.
  Worker* choose();
  void record_small_message() { messages_.record(main_.loop.now()); }
  // Calls `task` once every worker has dealt with all that it has been asked so far. The main loop goes on meanwhile.
  void call_when_caught_up(event::Task task);
  // Asks for every transfer. All are back once the workers have caught up.
  Recall recall_all();

  [[nodiscard]] pump::Resources& main() const { return main_; }

 private:
  pump::Resources& main_;
  std::size_t limit_;
  std::size_t limit_beside_messages_;
  Duration next_start_{0};
  SmallMessages messages_;
  Recall recall_ = std::make_shared<bool>();
  std::vector<std::unique_ptr<Worker>> workers_;
};

}  // namespace towline::workers
