#include "proxy/tunnel/enrolment/sightings.hpp"

#include "proxy/base/json.hpp"
#include "proxy/os/guarded_path.hpp"
#include "proxy/os/log.hpp"
#include "proxy/os/private_file.hpp"
#include "proxy/tunnel/enrolment/state.hpp"

namespace towline::tunnel {
namespace {

constexpr const char* kSightingsFile = "seen.json";
constexpr Duration kAfterChange = std::chrono::seconds(1);  // so that many logins share one write
constexpr Duration kWhileConnected = std::chrono::minutes(10);

Result<void> write_sightings(const std::filesystem::path& directory, Sightings sightings) {
  // Taking the lock would bring back a directory that has been removed.
  if (std::error_code ignored; !std::filesystem::exists(registry_path(directory), ignored)) return {};
  for (auto& [key, seen] : sightings) seen.connected = false;
  const auto held = os::PrivateDirectory::lock(directory);
  if (!held) return std::unexpected(held.error());
  return (*held)->replace(kSightingsFile, json_text(sightings_json(sightings)) + "\n");
}

void log_if_unwritten(const Result<void>& written) {
  if (!written) log::debug("cannot record when agents were last seen: {}", written.error().what);
}

}  // namespace

Json sightings_json(const Sightings& sightings) {
  auto json = Json::object();
  for (const auto& [key, seen] : sightings) {
    json[key] = {{"at", seen.at},
                 {"address", seen.address},
                 {"version", seen.version},
                 {"ports", seen.ports},
                 {"offers", seen.offers}};
    if (seen.connected) json[key]["connected"] = true;
  }
  return json;
}

Sightings sightings_of(const Json& json) {
  Sightings sightings;
  if (!json.is_object()) return sightings;
  for (const auto& [key, entry] : json.items()) {
    auto& seen = sightings[key];
    seen.connected = member(entry, "connected") == true;
    seen.at = member(entry, "at").is_number_integer() ? member(entry, "at").get<std::int64_t>() : 0;
    seen.address = text_of(member(entry, "address"));
    seen.version = text_of(member(entry, "version"));
    seen.offers = text_of(member(entry, "offers"));
    for (const auto& port : member(entry, "ports")) seen.ports.push_back(port_of(port));
  }
  return sightings;
}

Sightings read_sightings(const std::filesystem::path& directory) {
  return sightings_of(parse_json(os::read_guarded_file(directory / kSightingsFile).value_or("")));
}

SightingLog::SightingLog(event::Loop& loop, std::filesystem::path directory, std::function<void(Sightings&)> update)
    : directory_(std::move(directory)),
      update_(std::move(update)),
      sightings_(read_sightings(directory_)),
      written_(sightings_),
      writer_(loop),
      timer_(loop, [this] { write(); }) {}

const Sightings& SightingLog::current() {
  update_(sightings_);
  return sightings_;
}

void SightingLog::write_soon() {
  if (!timer_.running() || timer_.left() > kAfterChange) timer_.start(kAfterChange);
}

void SightingLog::write() {
  timer_.start(writer_.running() ? kAfterChange : kWhileConnected);
  if (writer_.running() || current() == written_) return;
  written_ = sightings_;
  writer_.start([directory = directory_, all = sightings_] { return write_sightings(directory, all); },
                log_if_unwritten);
}

void SightingLog::write_now() {
  if (current() != written_) log_if_unwritten(write_sightings(directory_, written_ = sightings_));
}

}  // namespace towline::tunnel
