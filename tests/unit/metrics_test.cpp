#include "proxy/admin/metrics.hpp"

#include <doctest/doctest.h>
#include <fmt/core.h>

namespace towline::admin {
namespace {

TEST_CASE("every counter of a port has a metric") {
  Snapshot snapshot;
  auto& port = snapshot.ports.emplace_back();
  port.udp = true;
  // These bindings stop compiling when a counter is added. `last_refused` is an address, which only `status` shows.
  auto& [name, listen, clean, aborted, unserved, not_allowed, over_cap, last_refused, traffic, dial_times, unknown_name,
         datagrams, held] = port.counters;
  auto& [bytes_in, bytes_out, spliced] = traffic;
  auto& [datagrams_in, datagrams_out, dropped] = datagrams;
  name = "lab";
  listen = "0.0.0.0:53/udp";

  static constexpr int kTelling = 4711;
  const auto is_exported = [&](auto& counter) {
    counter = kTelling;
    const auto text = metrics_text(snapshot);
    counter = 0;
    return text.contains(fmt::format("}} {}\n", kTelling));
  };
  for (auto* counter : {&clean, &aborted, &unserved, &not_allowed, &over_cap, &unknown_name, &bytes_in, &bytes_out,
                        &spliced, &datagrams_in, &datagrams_out, &dropped, &dial_times.counts.front()})
    CHECK(is_exported(*counter));
  CHECK(is_exported(held));
  CHECK(is_exported(dial_times.sum));
  CHECK(metrics_text(snapshot).contains(R"({route="lab",listen="0.0.0.0:53/udp"})"));
}

}  // namespace
}  // namespace towline::admin
