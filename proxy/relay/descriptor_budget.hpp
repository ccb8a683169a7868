#pragma once

#include <cstddef>

#include "config/config.hpp"

namespace towline::relay {

// How the free descriptors are shared out, so that an accepted client always finds one for its target.
struct DescriptorBudget {
  static DescriptorBudget of(std::size_t descriptors, const config::Config& config);

  std::size_t streams = 0;
  std::size_t flows = 0;
  std::size_t pipes = 0;
  std::size_t lingering = 0;
  std::size_t probes = 0;
  std::size_t workers = 0;
};

}  // namespace towline::relay
