#include "proxy/target/host.hpp"

#include <algorithm>

#include "config/text.hpp"

namespace towline::target {
namespace {

constexpr std::chrono::seconds kRefresh{5};
constexpr std::chrono::milliseconds kLeastGap{500};
constexpr unsigned kLogBurst = 4;

}  // namespace

Host::Host(io::Loop& loop, std::string name)
    : loop_(loop), name_(std::move(name)), job_(loop), timer_(loop, [this] { look(); }), log_(loop, kLogBurst) {
  if (const auto address = config::IpAddress::parse(name_)) {
    literal_ = true;
    addresses_ = {*address};
  } else {
    look();
  }
}

std::string_view Host::trouble() const {
  return error_.empty() ? std::string_view("the name look-up has not finished") : error_;
}

void Host::look_again() {
  if (!literal_ && !looking()) timer_.start(answered_at_ + kLeastGap - loop_.now());
}

void Host::look() {
  timer_.stop();
  if (!job_.start([name = name_] { return io::resolve(name); },
                  [this](io::Addresses found) { take(std::move(found)); })) {
    take(std::unexpected("there is no thread for the name look-up"));
  }
}

void Host::take(io::Addresses answer) {
  answered_at_ = loop_.now();
  timer_.start(kRefresh);
  const bool was_failing = !error_.empty();
  error_ = answer ? "" : answer.error();
  if (!answer) {
    if (was_failing || addresses_.empty()) return;
    log_.write(log::Level::warning, fmt::format("cannot resolve {}: {}; keeping its last addresses", name_, error_));
    return;
  }
  // Name servers shuffle their answers, which is no change.
  const bool same = std::ranges::is_permutation(*answer, addresses_);
  if (was_failing || (!same && !addresses_.empty())) {
    log_.write(log::Level::info, fmt::format("{} now resolves to {}", name_, config::list_text(*answer)));
  }
  if (!same) addresses_ = std::move(*answer);
}

}  // namespace towline::target
