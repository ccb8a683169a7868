#include "proxy/event/throttle.hpp"

namespace towline::log {
namespace {

constexpr std::chrono::seconds kPeriod{10};

}  // namespace

void Throttle::write(Level level, std::string message) {
  if (!timer_.running()) timer_.start(kPeriod);
  if (written_ < burst_) {
    ++written_;
    log::write(level, message);
    return;
  }
  ++held_;
  level_ = level;
  latest_ = std::move(message);
}

void Throttle::end_period() {
  if (held_ == 0) {
    written_ = 0;
    return;
  }
  write_held();
  timer_.start(kPeriod);
}

void Throttle::write_held() {
  if (held_ == 1) log::write(level_, latest_);
  if (held_ > 1) at(level_, "{} (and {} more like it)", latest_, held_ - 1);
  held_ = 0;
}

}  // namespace towline::log
