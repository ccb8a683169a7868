#include <malloc.h>

#include "proxy/base/memory.hpp"

namespace towline::memory {

void give_back() {
  malloc_trim(0);
}

}  // namespace towline::memory
