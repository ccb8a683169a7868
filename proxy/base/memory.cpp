#include "proxy/base/memory.hpp"

#include <algorithm>
#include <cstdlib>
#include <new>

#include "proxy/base/free_list.hpp"

namespace towline::memory {
namespace {

constexpr std::size_t kPieces = 64;
constexpr std::size_t kPieceSize = std::size_t{80} * 1024;  // room for a full batch of TLS records

// Any thread may draw on it, and refill it.
struct Reserve {
  FreeList<Block, kPieces> pieces;
  std::size_t wanted = 0;
};

Reserve& reserve() {
  static Reserve instance;
  return instance;
}

}  // namespace

void Free::operator()(char* bytes) const {
  if (inherited > 0) {
    release_inherited({bytes, inherited});
  } else {
    std::free(bytes);
  }
}

void keep_reserve() {
  if (std::get_new_handler() != nullptr) return;
  reserve().wanted = kPieces;
  has_headroom();
  std::set_new_handler([] {
    if (!reserve().pieces.take()) std::abort();
  });
}

bool has_headroom() {
  while (reserve().pieces.size() < reserve().wanted) {
    Block fresh(static_cast<char*>(std::malloc(kPieceSize)));
    if (!fresh) return false;
    reserve().pieces.put(std::move(fresh));
  }
  return true;
}

void* reallocate(void* block, std::size_t size) {
  while (true) {
    if (auto* moved = std::realloc(block, size); moved != nullptr || size == 0) return moved;
    if (!reserve().pieces.take()) return nullptr;
  }
}

Block allocate_payload(std::size_t size) {
  if (size > kSmallPayload) return Block(has_headroom() ? static_cast<char*>(std::malloc(size)) : nullptr);
  const bool low = reserve().pieces.size() < kPieces / 2 && !has_headroom();
  return Block(low ? nullptr : static_cast<char*>(reallocate(nullptr, size)));
}

Block copy_payload(std::span<const char> bytes) {
  auto block = allocate_payload(bytes.size());
  if (block) std::ranges::copy(bytes, block.get());
  return block;
}

}  // namespace towline::memory
