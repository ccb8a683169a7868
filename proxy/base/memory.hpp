#pragma once

#include <cstddef>
#include <memory>
#include <span>

// Running out of memory costs streams, not the process. Payload is allocated here, and may be refused. Every other
// allocation is small, and falls back on a reserve that is set aside at start.
namespace towline::memory {

constexpr std::size_t kSmallPayload = 4096;  // about what a quiet stream holds at most

struct Free {
  void operator()(char* bytes) const;

  std::size_t inherited = 0;  // the size of a block that lies in the inherited file, and not on the heap
};
using Block = std::unique_ptr<char, Free>;

// Sets the reserve aside, and lets a failing `new` draw on it.
void keep_reserve();
// Refills the reserve, and says whether it is whole. While it is not, no stream or link should be started.
bool has_headroom();
// As std::realloc, but it draws on the reserve as `new` does. For C libraries.
void* reallocate(void* block, std::size_t size);
// Returns null when memory is short. Large blocks are refused first, so that bulk streams are shed before quiet ones.
Block allocate_payload(std::size_t size);
Block copy_payload(std::span<const char> bytes);
// Returns the heap's free pages to the system. The C library keeps those that lie between blocks in use.
void give_back();

// Maps the file that the previous program has left in an upgrade. Null if that fails. Call it at most once.
Block map_inherited(int descriptor, std::size_t size);
// A block with these bytes. Large parts of the inherited file stay where they are, and keep it mapped; all else is
// copied. Null when memory is short.
Block keep(std::span<const char> bytes);
void release_inherited(std::span<char> bytes);
// Gives the whole pages within `bytes` to the system, which loses their content.
void discard_pages(std::span<char> bytes);

}  // namespace towline::memory
