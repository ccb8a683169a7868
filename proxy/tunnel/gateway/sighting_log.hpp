#pragma once

#include "proxy/event/timer.hpp"
#include "proxy/event/work.hpp"
#include "proxy/tunnel/enrolment/sightings.hpp"

namespace towline::tunnel {

// Keeps the file of sightings up to date, off the loop: soon after an agent comes or goes, and otherwise seldom.
class SightingLog {
 public:
  // Brings the entries that it is given up to date.
  using Update = std::function<void(Sightings&)>;

  // Blocks to read the file.
  SightingLog(event::Loop& loop, std::filesystem::path directory, Update update);

  const Sightings& current();
  void write_soon();
  // Blocks. For when the gateway stops.
  void write_now();

 private:
  void write();

  std::filesystem::path directory_;
  Update update_;
  Sightings sightings_;
  Sightings written_;
  event::Work writer_;
  event::Timer timer_;
};

}  // namespace towline::tunnel
