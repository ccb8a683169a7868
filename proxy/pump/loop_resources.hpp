#pragma once

#include <vector>

#include "proxy/pump/pipe_pool.hpp"

namespace towline::pump {

// What all pumps of a loop share, so that an idle stream owns no buffer and no pipe.
struct Workspace {
  // Also the most that a stalled direction keeps in user memory.
  static constexpr std::size_t kBufferSize = std::size_t{64} * 1024;

  Workspace(io::Loop& owner, std::size_t most_pipes) : loop(owner), pipes(owner, most_pipes) {}

  io::Loop& loop;
  PipePool pipes;
  std::vector<char> buffer = std::vector<char>(kBufferSize);  // holds nothing between callbacks
};

}  // namespace towline::pump
