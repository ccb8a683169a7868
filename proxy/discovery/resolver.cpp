#include "proxy/discovery/resolver.hpp"

#include <algorithm>

#include "proxy/base/text.hpp"

namespace towline::discovery {
namespace {

constexpr unsigned kLookUpLogBurst = 8;

}  // namespace

Resolver::Resolver(event::Loop& loop, std::string name, Options options)
    : loop_(loop),
      name_(std::move(name)),
      options_(std::move(options)),
      work_(loop),
      timer_(loop, [this] { resolve(); }),
      log_(loop, kLookUpLogBurst) {}

void Resolver::start(std::function<void(const Problem&)> on_fatal) {
  if (on_fatal_) return;
  on_fatal_ = std::move(on_fatal);
  if (options_.find) resolve();
}

void Resolver::refresh() {
  if (options_.find && !resolving()) timer_.start(answered_at_ + options_.min_interval - loop_.now());
}

target::DialResult Resolver::connect(const target::Destination& destination, std::uint16_t port,
                                     const target::ClientInfo& /*client_info*/) {
  using enum net::Socket::Retries;
  // Farther away, a lost SYN is likelier than a closed port, and the system repeats that sooner than a dialer would.
  const auto& address = std::get<IpAddress>(destination);
  return net::Socket::connect(loop_, {.address = address, .port = port}, address.is_private() ? by_caller : by_system);
}

net::DatagramChannel::Opened Resolver::open_channel(const target::Destination& destination, std::uint16_t port,
                                                    const target::FlowInfo& /*flow*/) {
  return net::DatagramChannel::connect(loop_, {.address = std::get<IpAddress>(destination), .port = port});
}

void Resolver::set_addresses(std::vector<IpAddress> addresses) {
  addresses_ = std::move(addresses);
  destinations_.assign(addresses_.begin(), addresses_.end());
}

void Resolver::resolve() {
  timer_.stop();
  const auto done = [this](ResolveResult answer) {
    answered_at_ = loop_.now();
    loop_.defer(at_answer_);
    if (answer) {
      on_addresses(std::move(*answer));
    } else {
      on_error(answer.error());
    }
    on_answer();
  };
  if (!work_.start(options_.find, done))
    done(unresolved(ResolveError::Kind::transient, "there is no thread for the look-up"));
}

void Resolver::on_addresses(std::vector<IpAddress> found) {
  if (options_.interval) timer_.start(*options_.interval);
  // Name servers shuffle their answers, so a new order does not count as a change.
  const bool same = std::ranges::is_permutation(found, addresses_);
  if (last_error_ || !same) {
    const bool first = !last_error_ && !ever_found_;
    log_.write(log::Level::info, fmt::format("{} {}resolves to {}", name_, first ? "" : "now ", list_text(found)));
  }
  if (!same) set_addresses(std::move(found));
  last_error_.reset();
  ever_found_ = true;
}

void Resolver::on_error(const ResolveError& error) {
  timer_.start(options_.retry);
  const bool news = !last_error_ || last_error_->problem.what != error.problem.what;
  last_error_ = error;
  if (error.kind != ResolveError::Kind::transient) set_addresses({});
  if (fatal()) {
    on_fatal_(error.problem);
  } else if (news && failed_as(ResolveError::Kind::pending)) {
    log_.write(log::Level::info, fmt::format("waiting for {}: {}", name_, one_line(error.problem)));
  } else if (news) {
    log_.write(log::Level::warning, fmt::format("cannot resolve {}: {}{}", name_, one_line(error.problem),
                                                addresses_.empty() ? "" : "; keeping its last addresses"));
  }
}

}  // namespace towline::discovery
