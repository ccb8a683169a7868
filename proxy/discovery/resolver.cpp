#include "proxy/discovery/resolver.hpp"

#include <algorithm>

#include "proxy/base/text.hpp"
#include "proxy/net/network.hpp"

namespace towline::target {
namespace {

using namespace std::chrono_literals;

constexpr unsigned kLookUpLogBurst = 8;

Host::Method by_resolver(const std::string& name) {
  const auto find = [name]() -> Answer {
    auto found = io::resolve(name);
    if (found) return std::move(*found);
    return std::unexpected(Trouble{.problem = {.what = found.error(), .fix = ""}});
  };
  return {.find = find, .refresh = 5s, .retry = 5s, .least_gap = 500ms};
}

}  // namespace

Host::Host(io::Loop& loop, const std::string& name) : Host(loop, name, by_resolver(name)) {
  if (const auto address = config::IpAddress::parse(name)) {
    method_.find = nullptr;
    set_addresses({*address});
  }
}

Host::Host(io::Loop& loop, std::string name, Method method)
    : loop_(loop),
      name_(std::move(name)),
      method_(std::move(method)),
      job_(loop),
      timer_(loop, [this] { look(); }),
      log_(loop, kLookUpLogBurst) {}

void Host::start(std::function<void(const Problem&)> on_hopeless) {
  if (on_hopeless_) return;
  on_hopeless_ = std::move(on_hopeless);
  if (method_.find) look();
}

void Host::look_again() {
  if (method_.find && !looking()) timer_.start(answered_at_ + method_.least_gap - loop_.now());
}

Connection Host::connect(const Place& place, std::uint16_t port, const Caller& /*caller*/) {
  return io::Socket::connect(loop_, {.address = std::get<config::IpAddress>(place), .port = port});
}

std::optional<config::Endpoint> Host::endpoint(const Place& place, std::uint16_t port) const {
  return config::Endpoint{.address = std::get<config::IpAddress>(place), .port = port};
}

std::string Host::describe(const Place& place, std::uint16_t port) const {
  return config::host_and_port(std::get<config::IpAddress>(place).text(), port);
}

void Host::set_addresses(std::vector<config::IpAddress> addresses) {
  addresses_ = std::move(addresses);
  places_.assign(addresses_.begin(), addresses_.end());
}

void Host::look() {
  timer_.stop();
  const auto done = [this](Answer answer) {
    answered_at_ = loop_.now();
    if (answer) {
      take(std::move(*answer));
    } else {
      take(answer.error());
    }
  };
  if (!job_.start(method_.find, done)) {
    done(std::unexpected(Trouble{.problem = {.what = "there is no thread for the look-up", .fix = ""}}));
  }
}

void Host::take(std::vector<config::IpAddress> found) {
  if (method_.refresh) timer_.start(*method_.refresh);
  // Name servers shuffle their answers, which is no change.
  const bool same = std::ranges::is_permutation(found, addresses_);
  if (trouble_ || !same) {
    const bool first = !trouble_ && !ever_found_;
    log_.write(log::Level::info,
               fmt::format("{} {}resolves to {}", name_, first ? "" : "now ", config::list_text(found)));
  }
  if (!same) set_addresses(std::move(found));
  trouble_.reset();
  ever_found_ = true;
  hopeless_ = false;
  on_found();
}

void Host::take(const Trouble& trouble) {
  timer_.start(method_.retry);
  const bool news = std::exchange(trouble_, trouble.problem.what) != trouble.problem.what;
  if (trouble.kind != Trouble::Kind::passing) set_addresses({});
  conflicting_ = trouble.kind == Trouble::Kind::conflicting;
  hopeless_ = conflicting_ || (trouble.kind == Trouble::Kind::hopeless && !ever_found_);
  awaited_ = trouble.kind == Trouble::Kind::awaited;
  if (hopeless_) {
    on_hopeless_(trouble.problem);
  } else if (news && awaited_) {
    log_.write(log::Level::info, fmt::format("waiting for {}: {}", name_, config::one_line(trouble.problem)));
  } else if (news) {
    log_.write(log::Level::warning, fmt::format("cannot resolve {}: {}{}", name_, config::one_line(trouble.problem),
                                                addresses_.empty() ? "" : "; keeping its last addresses"));
  }
}

}  // namespace towline::target
