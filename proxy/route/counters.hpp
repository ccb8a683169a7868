#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <string>

namespace towline::route {

// Streams and UDP flows are numbered together.
using StreamId = std::uint64_t;

struct Traffic {
  void operator+=(const Traffic& more) {
    to_target += more.to_target;
    to_client += more.to_client;
    spliced += more.spliced;
  }

  std::uint64_t to_target = 0;
  std::uint64_t to_client = 0;
  std::uint64_t spliced = 0;
};

struct DialTimes {
  // The upper bounds of the histogram's buckets, in seconds.
  static constexpr std::array kBounds{0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0};

  void add(std::chrono::duration<double> time) {
    ++counts.at(static_cast<std::size_t>(std::ranges::lower_bound(kBounds, time.count()) - kBounds.begin()));
    sum += time.count();
  }

  std::array<std::uint64_t, kBounds.size() + 1> counts{};  // not cumulative
  double sum = 0;
};

struct DatagramCounts {
  std::uint64_t to_target = 0;
  std::uint64_t to_client = 0;
  std::uint64_t dropped = 0;
};

// The counters of one exposed port or range. They survive a reload that keeps `route` and `listen`.
struct Counters {
  [[nodiscard]] std::string name() const { return route.empty() ? listen : listen + " (" + route + ")"; }

  std::string route;
  std::string listen;
  std::uint64_t clean = 0;
  std::uint64_t aborted = 0;
  std::uint64_t unserved = 0;
  std::uint64_t not_allowed = 0;
  std::uint64_t over_cap = 0;
  std::string last_refused;
  Traffic traffic;  // of streams that have closed, and of all flows
  DialTimes dial_times;
  std::uint64_t unknown_name = 0;  // clients that no route of a shared port takes; its first route counts them
  DatagramCounts datagrams;
  std::uint64_t held = 0;  // clients that have no target now
};

}  // namespace towline::route
