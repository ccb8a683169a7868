#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "proxy/event/timer.hpp"
#include "proxy/event/work.hpp"

// What a gateway last saw of each agent, for `towline agents`. It has a file of its own, so that the file with the keys
// is written only when they change.
namespace towline::tunnel {

struct Sighting {
  bool operator==(const Sighting&) const = default;

  bool connected = false;  // not stored, since only a running gateway can know
  std::int64_t at = 0;     // in seconds since 1970
  std::string address;
  std::string version;
  std::vector<std::uint16_t> ports;  // the first of its TCP ports
  std::string offers;                // as written, with ranges and UDP
};

// By the fingerprint of the agent's key in hex, so that an agent does not inherit from another that had its name.
using Sightings = std::map<std::string, Sighting>;

nlohmann::json sightings_json(const Sightings& sightings);
Sightings sightings_of(const nlohmann::json& json);

// Empty if the file is missing or damaged, since nothing depends on it. It blocks.
Sightings read_sightings(const std::filesystem::path& directory);

// Keeps the file up to date, off the loop: soon after an agent comes or goes, and otherwise seldom.
class SightingLog {
 public:
  // Blocks to read the file. `update` brings the entries that it is given up to date.
  SightingLog(event::Loop& loop, std::filesystem::path directory, std::function<void(Sightings&)> update);

  const Sightings& current();
  void write_soon();
  // Blocks. For when the gateway stops.
  void write_now();

 private:
  void write();

  std::filesystem::path directory_;
  std::function<void(Sightings&)> update_;
  Sightings sightings_;
  Sightings written_;
  event::Work writer_;
  event::Timer timer_;
};

}  // namespace towline::tunnel
