#include <malloc.h>

#include "proxy/base/memory.hpp"

namespace towline::memory {

void give_back() {
  _heapmin();
}

}  // namespace towline::memory
