#pragma once

#include <cstdlib>

#include "proxy/pump/pipe_pool.hpp"

// A simulated tunnel has no pipes. These stand in for the code that would otherwise bring in the event loop and the
// log. NOLINTBEGIN(readability-convert-member-functions-to-static,misc-definitions-in-headers)
namespace towline {
bool pump::PipePool::has_spare() const {
  std::abort();
}
void pump::PipePool::close_idle() {
  std::abort();
}
pump::PipePool::Lease pump::PipePool::borrow() {
  std::abort();
}
void pump::PipePool::take_back(std::unique_ptr<net::Pipe> /*pipe*/) {
  std::abort();
}
}  // namespace towline
// NOLINTEND(readability-convert-member-functions-to-static,misc-definitions-in-headers)
