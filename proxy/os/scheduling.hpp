#pragma once

#include <cstddef>

namespace towline::os {

// How many cores this process may run on.
std::size_t usable_cores();
// Names the calling thread, and lets the process's other threads go before it.
void become_background_thread(const char* name);
// Asks that the calling thread run soon after it wakes, in return for shorter turns. It gets no more of the CPU.
void prefer_prompt_wake_ups();

}  // namespace towline::os
