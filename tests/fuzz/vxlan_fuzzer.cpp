#include <cstdint>
#include <cstdlib>
#include <numeric>

#include "proxy/udp/vxlan.hpp"

// The input is a datagram. No byte of it may be lost, and what is finished needs no more work.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {  // NOLINT(*-naming)
  std::vector<std::string_view> datagrams{{reinterpret_cast<const char*>(data), size}};
  towline::udp::VxlanOffload first;
  first.finish(datagrams);
  const auto total = std::transform_reduce(datagrams.begin(), datagrams.end(), std::size_t{0}, std::plus(),
                                           [](std::string_view each) { return each.size(); });
  auto again = datagrams;
  towline::udp::VxlanOffload second;
  second.finish(again);
  if (total < size || again != datagrams) std::abort();
  return 0;
}
