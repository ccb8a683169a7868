#pragma once

#include <cstddef>

namespace towline::os {

// How many cores this process may run on.
std::size_t usable_cores();
// A batch thread does not take the core from the program that wakes it, so it finds more to do at each wake-up. Returns
// false, and changes nothing, if the user has chosen a policy or the system has none for that.
bool become_batch_thread();
// Only after that has returned true.
void end_batch_thread();
// Names the calling thread, and lowers its priority.
void become_background_thread(const char* name);

bool can_keep_awake();
// Keeps the machine from sleeping when it is idle, until the calling thread says otherwise or ends.
void keep_awake(bool awake);

}  // namespace towline::os
