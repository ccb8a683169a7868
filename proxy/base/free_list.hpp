#pragma once

#include <array>
#include <atomic>
#include <cstddef>

namespace towline {

// Keeps up to N unique_ptrs of the type `Owner` for reuse by any thread. It has no lock, since the main loop would wait
// for a worker that was preempted while it held one.
template <class Owner, std::size_t N>
class FreeList {
 public:
  ~FreeList() { clear(); }

  // Null if there is none.
  Owner take() {
    for (auto& slot : slots_) {
      if (size_ == 0) break;
      if (auto* taken = slot != nullptr ? slot.exchange(nullptr) : nullptr) {
        --size_;
        return Owner(taken);
      }
    }
    return nullptr;
  }

  // Destroys `item`, and returns false, if the list is full.
  bool put(Owner item) {
    if (++size_ > N) {
      --size_;
      return false;
    }
    auto* const kept = item.release();
    for (std::size_t i = 0;; i = (i + 1) % N) {
      if (Pointer none = nullptr; slots_.at(i) == nullptr && slots_.at(i).compare_exchange_strong(none, kept))
        return true;
    }
  }

  void clear() {
    while (take()) {
    }
  }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  using Pointer = Owner::pointer;

  std::array<std::atomic<Pointer>, N> slots_{};
  std::atomic<std::size_t> size_ = 0;  // counts an item before it has a slot, and until it has left it
};

}  // namespace towline
