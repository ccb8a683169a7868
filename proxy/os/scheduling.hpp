#pragma once

#include <cstddef>

namespace towline::os {

// How many cores this process may run on.
std::size_t usable_cores();
// Names the calling thread, and lowers its priority.
void become_background_thread(const char* name);

}  // namespace towline::os
