#pragma once

#include <vector>

#include "proxy/pump/direction.hpp"
#include "proxy/pump/pump_threads.hpp"

namespace towline::pump {

// What all pumps of the main loop share, so that an idle stream owns no buffer and no pipe.
struct LoopResources {
  // The size of one read, and so the most that a stalled direction keeps in user memory.
  static constexpr std::size_t kBufferSize = net::kBulkWrite;

  LoopResources(event::Loop& owner, std::size_t max_pipes, std::size_t max_threads = 0)
      : loop(owner), pipes(owner, max_pipes), threads(owner, max_threads) {}

  Turn turn() { return {.pipes = pipes, .buffer = buffer}; }

  event::Loop& loop;
  PipePool pipes;
  PumpThreads threads;
  std::vector<char> buffer = std::vector<char>(kBufferSize);  // holds nothing between callbacks
};

}  // namespace towline::pump
