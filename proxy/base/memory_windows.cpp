#include <malloc.h>

#include "proxy/base/memory.hpp"

namespace towline::memory {

void give_back() {
  _heapmin();
}

// Windows cannot upgrade a running program, so nothing is inherited.
Block keep(std::span<const char> bytes) {
  return copy_payload(bytes);
}

void release_inherited(std::span<char> /*bytes*/) {}

}  // namespace towline::memory
