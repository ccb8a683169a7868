#pragma once

#include <vector>

#include "proxy/event/turns.hpp"
#include "proxy/pump/pipe_pool.hpp"

namespace towline::pump {

// What all transfers of one thread share, so that an idle stream owns no buffer and no pipe.
struct Resources {
  Resources(event::Loop& owner, PipePool& pool) : loop(owner), pipes(pool) {}

  event::Loop& loop;
  PipePool& pipes;
  // One transfer moves bulk in each iteration. A small message thus waits for one of them, not for all.
  event::Turns bulk_turns{loop, 1};
  // Its size is that of one read, and so the most that a stalled direction keeps. It holds nothing between callbacks.
  std::vector<char> buffer = std::vector<char>(net::kBulkWrite);
  // A system call cannot be interrupted, so its size is what others on that core may have to wait for.
  std::size_t largest_splice = net::Pipe::kCapacity;
};

}  // namespace towline::pump
