#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>

// Running out of memory costs streams, not the process. Payload is allocated here, and may be refused. Every other
// allocation is small, and falls back on a reserve that is set aside at start.
namespace towline::memory {

struct Free {
  void operator()(char* bytes) const { std::free(bytes); }
};
using Block = std::unique_ptr<char, Free>;

// Sets the reserve aside, and lets a failing `new` draw on it.
void keep_reserve();
// Refills the reserve, and says whether it is whole. While it is not, no stream or link should be started.
bool has_headroom();
// Returns null when memory is short. Large blocks are refused first, so that bulk streams are shed before quiet ones.
Block allocate_payload(std::size_t size);

}  // namespace towline::memory
