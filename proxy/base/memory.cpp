#include "proxy/base/memory.hpp"

#include <array>
#include <atomic>
#include <new>
#include <tuple>

namespace towline::memory {
namespace {

constexpr std::size_t kPieces = 64;
constexpr std::size_t kPieceSize = std::size_t{80} * 1024;  // room for a full batch of TLS records

// Any thread may draw on it, and refill it.
struct Reserve {
  bool release_piece() {
    for (auto& piece : pieces) {
      if (const Block taken{piece.exchange(nullptr)}) {
        ++missing;
        return true;
      }
    }
    return false;
  }

  void refill() {
    for (auto& piece : pieces) {
      if (missing == 0) return;
      if (piece != nullptr) continue;
      Block fresh(static_cast<char*>(std::malloc(kPieceSize)));
      if (!fresh) return;
      if (char* none = nullptr; !piece.compare_exchange_strong(none, fresh.get())) continue;
      std::ignore = fresh.release();
      --missing;
    }
  }

  std::array<std::atomic<char*>, kPieces> pieces{};
  std::atomic<std::size_t> missing = 0;
};

Reserve& reserve() {
  static Reserve instance;
  return instance;
}

}  // namespace

void keep_reserve() {
  if (std::get_new_handler() != nullptr) return;
  reserve().missing = kPieces;
  reserve().refill();
  std::set_new_handler([] {
    if (!reserve().release_piece()) std::abort();
  });
}

bool has_headroom() {
  reserve().refill();
  return reserve().missing == 0;
}

void* reallocate(void* block, std::size_t size) {
  while (true) {
    if (auto* moved = std::realloc(block, size); moved != nullptr || size == 0) return moved;
    if (!reserve().release_piece()) return nullptr;
  }
}

Block allocate_payload(std::size_t size) {
  if (size > kSmallPayload) return Block(has_headroom() ? static_cast<char*>(std::malloc(size)) : nullptr);
  const bool low = reserve().missing > kPieces / 2 && !has_headroom();
  return Block(low ? nullptr : static_cast<char*>(reallocate(nullptr, size)));
}

}  // namespace towline::memory
