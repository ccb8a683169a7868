#include "proxy/tunnel/gateway/sighting_log.hpp"

#include "proxy/os/log.hpp"

namespace towline::tunnel {
namespace {

constexpr Duration kAfterChange = std::chrono::seconds(1);  // so that many logins share one write
constexpr Duration kWhileConnected = std::chrono::minutes(10);

void log_if_unwritten(const Result<void>& written) {
  if (!written) log::debug("cannot record when agents were last seen: {}", written.error().what);
}

}  // namespace

SightingLog::SightingLog(event::Loop& loop, std::filesystem::path directory, Update update)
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
