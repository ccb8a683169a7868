#include "proxy/tunnel/agent/agent.hpp"

#include <algorithm>

#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"
#include "proxy/net/network.hpp"
#include "proxy/tunnel/protocol/timers.hpp"

namespace towline::tunnel {
namespace {

constexpr std::size_t kMaxLogins = 6;
constexpr std::size_t kMaxLinksDialled = 128;

const config::HostPort& first_hop(const GatewayBinding& binding) {
  return binding.proxy ? binding.proxy->address : binding.enrolment.address;
}

}  // namespace

Agent::Agent(event::Loop& loop, PayloadPool& pool, Options options, GatewayBinding binding, tls::Identity identity,
             std::function<void(const Problem&)> on_fatal)
    : SessionDriver(loop, pool, "gateway " + binding.enrolment.address.text()),
      options_(std::move(options)),
      binding_(std::move(binding)),
      identity_(std::move(identity)),
      on_fatal_(std::move(on_fatal)),
      login_{.process = tls::random_secret(),
             .secret = binding_.enrolment.secret,
             .window = static_cast<std::uint32_t>(options_.config.resume_window),
             .encrypt = route().encrypt,
             .ports = {},
             .capabilities = kCapabilities,
             .version = options_.version,
             .udp_ports = {}},
      network_(tls::sha256(net::network_identity())),
      ordinal_(static_cast<std::size_t>(
          std::ranges::count_if(std::span(options_.config.routes).first(binding_.route),
                                [](const config::RouteConfig& other) { return other.agent.has_value(); }))),
      resolver_(loop, first_hop(binding_).host),
      pause_(timers::kFirstRetry),
      jitter_(std::random_device()()),
      writer_(loop),
      dial_timer_(loop, [this] { dial_gateway(); }),
      dial_log_(loop, 8) {
  for (const auto& map : route().ports)
    std::ranges::copy(map.each(), std::back_inserter(map.is_udp() ? login_.udp_ports : login_.ports));
  for (const auto& key : binding_.enrolment.previous_keys) {
    previous_identities_.push_back(tls::Identity::load(key).value_or(identity_));
  }
  if (binding_.proxy && binding_.proxy->kind == egress::Proxy::Kind::socks5)
    behind_proxy_.emplace(loop, binding_.enrolment.address.host);
  dial_timer_.start(Duration{0});
}

Agent::~Agent() {
  options_.relay.local_addresses().set_gateway_listeners(this, {});
}

std::optional<SavedAgent> Agent::save() {
  if (session() == nullptr) return std::nullopt;
  return SavedAgent{.enrolment = binding_.enrolment.file_name(),
                    .process = login_.process,
                    .session_id = session_id_,
                    .session = session()->save(),
                    .first_hop = resolver_.save()};
}

void Agent::restore(const SavedAgent& saved, net::RestoredSockets& sockets) {
  if (saved.enrolment != binding_.enrolment.file_name()) return;
  resolver_.restore(saved.first_hop);
  login_.process = saved.process;
  session_id_ = saved.session_id;
  AgentSession::Requests& self = *this;
  restore_session(std::make_unique<AgentSession>(session_callbacks(), self, pool(),
                                                 saved.session.terms_with(options_.config.resume_window)),
                  saved.session, sockets);
}

PeerState Agent::state() const {
  return {.name = fmt::format("{}@{}", binding_.enrolment.name, binding_.enrolment.address.text()),
          .is_gateway = true,
          .connected = online(),
          .round_trip = round_trip(),
          .streams = streams(),
          .last_error = online() ? "" : last_error_,
          .refused = refused_};
}

LinkDialer::Options Agent::link_options(const Endpoint& to) const {
  auto gateway = binding_.enrolment.address;
  if (behind_proxy_ && !behind_proxy_->addresses().empty())
    gateway.host = behind_proxy_->addresses()[next_behind_proxy_ % behind_proxy_->addresses().size()].text();
  return {.to = to,
          .proxy = binding_.proxy ? &*binding_.proxy : nullptr,
          .behind_proxy = std::move(gateway),
          .server_name = binding_.enrolment.address.host,
          .identity = previous_in_use_ ? &previous_identities_[*previous_in_use_] : &identity_,
          .gateway = binding_.enrolment.gateway,
          .preamble = {},
          .login = std::nullopt,
          .before_login = nullptr};
}

// Returns whether `resolver` has no address yet. If so, the next attempt is scheduled.
bool Agent::await_addresses(const discovery::HostResolver& resolver) {
  if (!resolver.addresses().empty()) return false;
  if (resolver.awaits_first_answer()) {
    dial_timer_.start(timers::kFirstRetry / 10);
  } else if (&resolver == &resolver_) {
    retry(resolver.last_error());
  } else {
    retry(fmt::format("{}; to leave the gateway's name to the proxy, write socks5h://", resolver.last_error()));
  }
  return true;
}

// Starts one attempt at a control link and schedules the next. Attempts overlap, so that one that hangs delays no
// other.
void Agent::dial_gateway() {
  if (await_addresses(resolver_) || (behind_proxy_ && await_addresses(*behind_proxy_))) return;
  const auto& addresses = resolver_.addresses();
  if (logins_.size() >= kMaxLogins) {
    logins_.erase(std::next(logins_.begin()));  // keep the oldest: on a slow path it is nearest to finishing
    log_if_changed(log::Level::warning, "cannot connect: no answer; trying until it works");
    resolver_.refresh();
  }
  dial_after(timers::kNextSyn);
  const Endpoint to{.address = addresses[next_address_++ % addresses.size()], .port = first_hop(binding_).port};
  // Each of the gateway's addresses is tried with each of the proxy's.
  const auto behind_proxy = next_behind_proxy_ += next_address_ % addresses.size() == 0 ? 1U : 0U;
  auto login = link_options(to);
  login.login = login_;
  if (previous_in_use_) login.login->secret.clear();
  const auto number = ++last_login_;
  // Only one attempt may send its Login: a second login would replace the control link that the first has just set up.
  login.before_login = [this, number, behind_proxy, began = loop().now()] {
    next_behind_proxy_ = behind_proxy;  // data links go to the address that has answered
    std::erase_if(logins_, [number](const auto& other) { return other.first != number; });
    dial_timer_.start(timers::kHeartbeat + (2 * (loop().now() - began)));
  };
  logins_.try_emplace(number, loop(), std::move(login), [this, number, to](LinkDialer::Outcome outcome) {
    loop().deferred_delete(logins_.extract(number));
    on_answer(to, std::move(outcome));
  });
}

void Agent::on_answer(const Endpoint& to, LinkDialer::Outcome outcome) {
  using Kind = LinkDialer::Failure::Kind;
  const auto file = path_text(options_.directory / binding_.enrolment.file_name());
  const auto invite_again = fmt::format(
      "On the gateway, run `towline invite {} --address ADDRESS`, and give the agent that token.{}",
      binding_.enrolment.name, binding_.enrolment.used ? fmt::format("\nTo leave this gateway, delete {}.", file) : "");
  if (!outcome) {
    const auto& [reason, kind] = outcome.error();
    // Try the host's other addresses before treating this as a refusal: one of them may be the right gateway.
    if (kind == Kind::network || next_address_ % std::max<std::size_t>(resolver_.addresses().size(), 1) != 0) {
      retry(reason);
    } else if (kind == Kind::other_version) {
      on_refusal({.what = reason, .fix = "Upgrade the older towline."}, false);
    } else {
      on_refusal({.what = reason,
                  .fix = "Check that the address leads to the gateway, and that the gateway has the same --state-dir "
                         "as `invite` had.\n" +
                         invite_again},
                 true);
    }
  } else if (const auto* accepted = std::get_if<Welcome>(&outcome->frame)) {
    if (is_capable(accepted->capabilities)) {
      welcome(to, std::move(outcome->framed), *accepted);
      return;
    }
    outcome->framed.send(
        Goodbye{.cause = Goodbye::try_later,
                .reason = "this gateway is towline 0.1.0, which is too old for it; upgrade the gateway"});
    outcome->framed.close_gracefully();
    on_refusal({.what = "it is towline 0.1.0, which is too old for this agent", .fix = "Upgrade the gateway."}, false);
  } else if (const auto* goodbye = std::get_if<Goodbye>(&outcome->frame);
             goodbye != nullptr && goodbye->cause == Goodbye::not_enrolled) {
    on_not_enrolled({.what = "it refuses this agent: " + goodbye->reason, .fix = invite_again});
  } else if (goodbye == nullptr || previous_in_use_ || !try_previous_key()) {
    retry(goodbye != nullptr ? goodbye->reason : "it did not answer the login");
  }
}

void Agent::welcome(const Endpoint& to, FramedLink framed, const Welcome& welcome) {
  dial_timer_.stop();
  logins_.clear();
  links_.clear();  // their tickets were valid only for the previous login
  last_error_.clear();
  fatal_ = false;
  refused_ = false;
  reached_at_ = to;
  welcomed_at_ = loop().now();
  next_address_ =
      static_cast<std::size_t>(std::ranges::find(resolver_.addresses(), to.address) - resolver_.addresses().begin());
  if (std::exchange(session_id_, welcome.session) != welcome.session || session() == nullptr) {
    AgentSession::Requests& self = *this;
    const Session::Terms terms{.our_window = options_.config.resume_window,
                               .their_window = welcome.window,
                               .capabilities = welcome.capabilities};
    begin_session(std::make_unique<AgentSession>(session_callbacks(), self, pool(), terms));
  }
  adopt(std::move(framed));
  on_welcome(welcome);
  confirm_enrolment();
  dial_log_.write(log::Level::info,
                  fmt::format("{}: connected as {}{}", label(), binding_.enrolment.name,
                              binding_.proxy ? ", through the proxy " + binding_.proxy->address.text() : ""));
}

void Agent::on_welcome(const Welcome& welcome) {
  shares_network_ = net::NetworkMarker::exists(tls::to_hex(tls::view(welcome.marker))) || welcome.network == network_;
  listeners_.clear();
  for (const auto& each : welcome.listeners) listeners_.insert(net::ListenAddress::of(each, false));
  guard_against_loops();
}

// Tells the relay not to dial the listeners of a gateway on this network stack, since that would loop. This applies
// only while connected: otherwise the gateway sends no streams, and another program may have taken its ports.
void Agent::guard_against_loops() {
  options_.relay.local_addresses().set_gateway_listeners(
      this, shares_network_ && online() ? listeners_ : target::LocalAddresses::Listeners());
}

// A Welcome lists a limited number of listeners, and none for UDP. This adds the address that a client has dialled, so
// that a loop through an unlisted listener stops on its first pass.
void Agent::guard_dialled(const target::ClientInfo& client_info, bool udp) {
  if (shares_network_ && client_info.dialled.port != 0 &&
      listeners_.insert(net::ListenAddress::of(client_info.dialled, udp)).second)
    guard_against_loops();
}

// Schedules a login with the next older key, or returns false if none is left. This way, a new token that is refused or
// deferred does not cost the agent its existing enrolment.
bool Agent::try_previous_key() {
  const auto next = previous_in_use_ ? *previous_in_use_ + 1 : 0;
  previous_in_use_ = next < previous_identities_.size() ? std::optional(next) : std::nullopt;
  if (!previous_in_use_) return false;
  logins_.clear();
  dial_timer_.start(Duration{0});
  return true;
}

void Agent::on_not_enrolled(const Problem& refusal) {
  if (!previous_in_use_) token_refusal_ = refusal;
  if (try_previous_key()) return;  // the session may go on with that key
  end_session("it has refused this agent");
  if (const auto first = std::exchange(token_refusal_, std::nullopt)) {
    refused_ = true;
    on_refusal(*first, true);
  } else {
    retry("the gateway cannot take its token yet");
  }
}

void Agent::confirm_enrolment() {
  auto& enrolment = binding_.enrolment;
  if (enrolment.secret.empty()) return;
  if (!previous_in_use_) {
    enrolment.used = tls::sha256(enrolment.secret);
  } else if (const auto index = *previous_in_use_; token_refusal_) {
    write_log(log::Level::warning,
              fmt::format("with the new token, {}; so it keeps its old key", token_refusal_->what));
    enrolment.private_key = enrolment.previous_keys.at(index);
    identity_ = previous_identities_[index];
  } else {
    write_log(log::Level::warning, "it cannot take the new token now, so that waits for this agent's next start");
    return;
  }
  token_refusal_.reset();
  previous_in_use_.reset();
  previous_identities_.clear();
  enrolment.previous_keys.clear();
  enrolment.secret.clear();
  login_.secret.clear();
  // A failed write is harmless: the next start offers the secret again, and the gateway already knows the key.
  writer_.start([directory = options_.directory, enrolment] { return write_enrolment(directory, enrolment); },
                [this](const Result<void>& written) {
                  if (!written) write_log(log::Level::warning, one_line(written.error()));
                });
}

void Agent::on_refusal(const Problem& refusal, bool lasting) {
  logins_.clear();
  dial_after(timers::kRetryAfterRefusal);
  fatal_ = lasting && !login_.secret.empty();
  if (fatal_) last_error_ = one_line(refusal);
  if (fatal_) on_fatal_({.what = fmt::format("{}: {}", label(), refusal.what), .fix = refusal.fix});
  if (!fatal_) log_if_changed(log::Level::error, one_line(refusal));
}

void Agent::retry(const std::string& reason) {
  if (behind_proxy_) behind_proxy_->refresh();
  resolver_.refresh();
  if (next_address_ % std::max<std::size_t>(resolver_.addresses().size(), 1) != 0) {
    dial_after(timers::kFirstRetry / 10);
    return;
  }
  log_if_changed(log::Level::warning,
                 fmt::format("cannot connect{}: {}; trying until it works",
                             binding_.proxy ? " through the proxy " + binding_.proxy->address.text() : "", reason));
  dial_after(std::exchange(pause_, std::min(2 * pause_, timers::kMaxRetry)));
}

// Dials after a random 50-100% of `delay`, so that agents that lost the same gateway do not all reconnect at once.
void Agent::dial_after(Duration delay) {
  dial_timer_.start(Duration(std::uniform_int_distribution<Duration::rep>(delay.count() / 2, delay.count())(jitter_)));
}

void Agent::log_if_changed(log::Level level, const std::string& text) {
  if (std::exchange(last_error_, text) != text) dial_log_.write(level, fmt::format("{}: {}", label(), text));
}

// Starts dialling when the agent goes offline, and stops when it is back. A silent control link stays open meanwhile,
// since it may only be slow.
void Agent::on_change() {
  guard_against_loops();
  if (online()) {
    dial_timer_.stop();
    logins_.clear();
    return;
  }
  if (session() != nullptr && session()->peer_upgrades()) {
    pause_ = timers::kFirstRetry;
    dial_timer_.start(Duration{0});  // the gateway's port stays open, and its next program answers
    return;
  }
  // Back off if the link was lost right after the login, so that reconnecting does not become a busy loop.
  pause_ =
      loop().now() - welcomed_at_ > timers::kHeartbeat ? timers::kFirstRetry : std::min(2 * pause_, timers::kMaxRetry);
  dial_after(pause_);
}

void Agent::on_goodbye(const Goodbye& goodbye) {
  guard_against_loops();
  links_.clear();
  pause_ = timers::kFirstRetry;
  dial_after(goodbye.cause == Goodbye::replaced ? timers::kRetryAfterRefusal : pause_);
}

void Agent::on_ticket(const Ticket& ticket) {
  if (links_.size() >= kMaxLinksDialled || !memory::has_headroom() ||
      (!ticket.encrypted && route().encrypt == config::Encryption::always)) {
    session()->idle_links().discard(ticket.link);
    return;
  }
  auto link = link_options(reached_at_);
  link.preamble = {.kind = Preamble::data, .value = ticket.value};
  if (!ticket.encrypted) link.identity = nullptr;
  links_.try_emplace(ticket.link, loop(), std::move(link), [this, ticket](LinkDialer::Outcome outcome) {
    loop().deferred_delete(links_.extract(ticket.link));
    if (session() == nullptr) return;
    if (outcome) {
      session()->idle_links().add(
          {.id = ticket.link, .encrypted = ticket.encrypted, .socket = std::move(outcome->framed.socket())},
          outcome->nonce);
      return;
    }
    if (online())
      dial_log_.write(log::Level::warning,
                      fmt::format("{}: cannot open a data link: {}", label(), outcome.error().reason));
    session()->idle_links().discard(ticket.link);
  });
}

void Agent::on_open(const Open& open) {
  guard_dialled(open.client_info, false);
  auto port = options_.relay.table().offered(ordinal_, open.port, false);
  if (!port) {
    write_log(log::Level::warning,
              fmt::format("refused a stream to port {0}, which this agent does not offer; to offer it, add {0} to {1}",
                          open.port, route().option_name("ports")));
    session()->refuse(open, "it does not offer that port");
  } else if (const auto reason = options_.relay.why_not_serving(*port, open.client_info.peer); !reason.empty()) {
    session()->refuse(open, std::string(reason));
  } else {
    auto demanded = open;
    demanded.encrypt = std::max(open.encrypt, route().encrypt);
    options_.relay.start_stream(
        std::move(port), {.socket = session()->accept(demanded), .peer = reached_at_, .dialled = {}}, open.client_info);
  }
}

void Agent::on_open_flow(const OpenFlow& open, std::unique_ptr<net::DatagramChannel> channel) {
  static constexpr std::uint64_t kMaxTimeoutMs = std::uint64_t{1} << 40U;
  guard_dialled(open.client_info, true);
  auto port = options_.relay.table().offered(ordinal_, open.port, true);
  if (!port || !options_.relay.running()) {
    channel->set_fault(port ? "it is stopping" : "it does not offer that port");
    return;
  }
  options_.relay.flows().start(std::move(port), std::move(channel),
                               {.client = open.client_info,
                                .timeout = Duration(std::min(open.timeout_ms, kMaxTimeoutMs)),
                                .one_way = open.one_way});
}

}  // namespace towline::tunnel
