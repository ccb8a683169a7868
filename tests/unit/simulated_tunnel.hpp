#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <list>
#include <random>

#include "proxy/tunnel/agent/agent_session.hpp"
#include "proxy/tunnel/gateway/gateway_session.hpp"
#include "proxy/upgrade/conversions.hpp"

// Two real Sessions with a simulated clock and a simulated network, whose faults are chosen by a seed.
namespace towline::test {

using namespace std::chrono_literals;

class Rng {
 public:
  explicit Rng(std::uint64_t seed) : engine_(seed) {}
  std::size_t below(std::size_t limit) { return engine_() % limit; }
  bool one_in(std::size_t count) { return below(count) == 0; }
  Duration up_to(Duration limit) { return Duration(below(static_cast<std::size_t>(limit.count()) + 1)); }

 private:
  std::mt19937_64 engine_;
};

inline std::string encoding_of(const upgrade::Handover& handover) {
  std::string records;
  std::string bytes;
  for (const auto part : handover.encode(records)) bytes.append(part.begin(), part.end());
  return bytes;
}

// One direction of a simulated connection: delivers bytes in order, after a delay, and has limited capacity.
struct Queue {
  void push(std::string_view bytes, Duration due) {
    size += bytes.size();
    pieces.emplace_back(std::max(due, pieces.empty() ? due : pieces.back().first), bytes);
  }

  std::string pull(std::size_t limit, Duration now) {
    if (pieces.empty() || pieces.front().first > now) return {};
    auto taken = pieces.front().second.substr(0, limit);
    if (pieces.front().second.erase(0, taken.size()).empty()) pieces.pop_front();
    size -= taken.size();
    return taken;
  }

  std::deque<std::pair<Duration, std::string>> pieces;
  std::size_t size = 0;
};

class SimulatedTunnel {
 public:
  static constexpr Duration kStep = 10ms;

  struct Options {
    std::size_t window = std::size_t{1} << 20U;
    std::size_t memory = std::size_t{1} << 26U;
  };

  class Link;

  struct SimulatedConnection {
    std::array<Queue, 2> to;
    std::array<Link*, 2> ends{};
    std::array<bool, 2> reset{};
    bool dead = false;
    bool encrypted = false;
  };

  class Link final : public net::Socket, net::Movable {
   public:
    Link(SimulatedTunnel& world, std::shared_ptr<SimulatedConnection> connection, std::size_t side)
        : world_(world), connection_(std::move(connection)), side_(side) {
      set_connected();
      connection_->ends.at(side_) = this;
    }
    ~Link() override {
      connection_->ends.at(side_) = nullptr;
      if (!connection_->dead) connection_->reset.at(1 - side_) = true;
    }

    net::IoResult read(std::span<char> buffer) override {
      const auto bytes = connection_->dead ? "" : connection_->to.at(side_).pull(buffer.size(), world_.now);
      if (!bytes.empty()) return {.status = net::IoResult::moved, .bytes = bytes.copy(buffer.data(), buffer.size())};
      if (!error()) return {};
      // A broken connection reads as an error or as a clean end, since a middlebox may cause either.
      return {.status = world_.rng.one_in(2) ? net::IoResult::failed : net::IoResult::ended};
    }

    net::IoResult write(std::span<const char> bytes) override {
      auto& queue = connection_->to.at(1 - side_);
      if (error()) return {.status = net::IoResult::failed};
      if (queue.size > world_.data_link_capacity) return {};
      const std::string_view taken(bytes.data(),
                                   bytes.size() < 100 ? bytes.size() : 1 + world_.rng.below(bytes.size()));
      if (!connection_->encrypted && !taken.starts_with("towline")) world_.on_unencrypted_bytes(taken);
      queue.push(taken, world_.now + world_.delay());
      return {.status = net::IoResult::moved, .bytes = taken.size()};
    }

    void shutdown_write() override { REQUIRE_FALSE("a link is never half-closed"); }
    [[nodiscard]] std::size_t unsent() const override { return 0; }
    void yield() override {}
    net::Movable* movable() override { return this; }

    void step() {
      if (connection_->reset.at(side_)) fail(Error::reset());
      notify();
    }

   private:
    void apply_linger(bool /*reset*/) override {}
    void leave_main_loop(net::Stay& /*stay*/) override {}
    Error join_worker(event::Loop& /*loop*/) override { return {}; }
    void leave_worker() override {}
    void rejoin_main_loop(event::Loop& /*loop*/) override {}

    SimulatedTunnel& world_;
    std::shared_ptr<SimulatedConnection> connection_;
    std::size_t side_;
  };

  template <class Session>
  struct End final : tunnel::Session::Callbacks, tunnel::AgentSession::Requests {
    End(SimulatedTunnel& all, const Options& options)
        : world(all),
          pool(options.memory),
          session(make_session(
              {.our_window = options.window, .their_window = options.window, .capabilities = tunnel::kCapabilities})) {}

    Session make_session(const tunnel::Session::Terms& terms) {
      if constexpr (std::same_as<Session, tunnel::AgentSession>) {
        return {*this, *this, pool, terms};
      } else {
        return {*this, pool, {.terms = terms}};
      }
    }

    // Replaces the session by one that is restored from its encoded state. The old sockets fail.
    void upgrade(upgrade::RestoredSockets& sockets) {
      upgrade::Handover handover;
      handover.tunnels.agents.emplace_back().session = upgrade::save_session(session);
      const auto bytes = encoding_of(handover);
      const auto saved = upgrade::Handover::decode(bytes).value().tunnels.agents.at(0).session;
      std::destroy_at(&session);
      new (&session) Session(make_session(saved.terms));
      upgrade::restore_session(session, saved, sockets);
      logged_in = false;
      world.control_dead_ = true;
    }

    [[nodiscard]] Duration now() const override { return world.now; }
    void flush() override {}
    void on_open_flow(const tunnel::OpenFlow& /*open*/, std::unique_ptr<net::DatagramChannel> /*channel*/) override {}
    bool has_room() override {
      link_full = outbox.size > world.link_capacity;
      return !link_full;
    }
    void defer_run_pending() override { run_scheduled = true; }
    void write_log(log::Level /*level*/, std::string what) override { notes.push_back(std::move(what)); }
    void on_open(const tunnel::Open& open) override { world.on_stream(open.stream, world.agent.session.accept(open)); }
    void on_welcome(const tunnel::Welcome& /*welcome*/) override {}
    void on_ticket(const tunnel::Ticket& ticket) override {
      world.tickets_.emplace_back(world.now + world.delay(), ticket);
    }
    void send(const tunnel::Frame& frame) override {
      if (const auto* status = std::get_if<tunnel::Status>(&frame)) reported.insert(status->stream);
      std::string bytes;
      tunnel::encode(frame, bytes);
      if (world.faulty && world.rng.one_in(10)) bytes += bytes;
      if (!world.control_dead_) outbox.push(bytes, world.now + world.delay());
    }

    void step(Queue& incoming) {
      while (logged_in && !world.control_dead_) {
        const auto bytes = incoming.pull(SIZE_MAX, world.now);
        if (bytes.empty()) break;
        for (std::string_view rest = bytes; !rest.empty();)
          session.receive(tunnel::decode(rest).value().value_or(tunnel::Frame()));
      }
      if (session.needs_fast_tick()) next_tick = std::min(next_tick, world.now + 100ms);
      if (world.now >= next_tick) next_tick = world.now + session.tick();
      if (std::exchange(link_full, false)) session.schedule_pending();
      if (std::exchange(run_scheduled, false)) session.run_pending();
    }

    [[nodiscard]] std::size_t noted(std::string_view text) const {
      return static_cast<std::size_t>(
          std::ranges::count_if(notes, [&](const std::string& each) { return each.contains(text); }));
    }

    SimulatedTunnel& world;
    tunnel::PayloadPool pool;
    Session session;
    Queue outbox;
    std::vector<std::string> notes;
    std::set<tunnel::StreamId> reported;  // the streams for which it has sent a Status
    Duration next_tick{0};
    bool run_scheduled = false;
    bool link_full = false;
    bool logged_in = false;
  };

  SimulatedTunnel(std::uint64_t seed, const Options& options)
      : rng(seed), gateway(*this, options), agent(*this, options) {}

  void step() {
    now += kStep;
    if (faulty) misbehave();
    log_in();
    dial();
    gateway.step(agent.outbox);
    agent.step(gateway.outbox);
    connections_.remove_if(
        [](const auto& connection) { return connection->ends[0] == nullptr && connection->ends[1] == nullptr; });
    for (const auto& connection : connections_) {
      for (auto*& end : connection->ends) {
        if (end != nullptr) end->step();
      }
    }
  }

  void run(Duration time) {
    for (const auto until = now + time; now < until;) step();
  }

  // Silently drops all connections. No login or new link succeeds until `outage` has passed.
  void cut_everything(Duration outage) {
    control_dead_ = true;
    path_back_ = now + outage;
    cut_data_links();
  }

  void cut_data_links() {
    for (const auto& connection : connections_) connection->dead = true;
  }

  void reset_every_link() {
    control_dead_ = true;
    gateway.session.disconnect();
    agent.session.disconnect();
    for (const auto& connection : connections_) connection->reset = {true, true};
  }

  [[nodiscard]] std::size_t data_links() const { return connections_.size(); }

  Duration now{1000};
  std::size_t link_capacity = 100'000;  // of the control link, for Data frames
  std::size_t data_link_capacity = 100'000;
  Duration distance{0};  // added to every delay, each way
  bool data_links_get_through = true;
  Rng rng;
  bool faulty = false;
  std::function<void(tunnel::StreamId, std::unique_ptr<net::Socket>)> on_stream;
  std::function<void(std::string_view)> on_unencrypted_bytes = [](std::string_view) {};
  End<tunnel::GatewaySession> gateway;
  End<tunnel::AgentSession> agent;

 private:
  Duration delay() { return rng.up_to(faulty && rng.one_in(200) ? 3s : 20ms) + distance; }

  void misbehave() {
    for (const auto& connection : connections_) {
      if (!rng.one_in(100)) continue;
      connection->dead = connection->dead || rng.one_in(2);
      for (auto& reset : connection->reset) reset = reset || rng.one_in(2);
    }
    if (rng.one_in(300)) {
      control_dead_ = true;
      if (rng.one_in(2)) gateway.session.disconnect();
      if (rng.one_in(2)) agent.session.disconnect();
    }
    if (rng.one_in(2000)) cut_everything(rng.up_to(12s));
  }

  // Simulates a login in two steps: the gateway accepts it first, and the agent learns of that later, or never.
  void log_in() {
    if (now >= path_back_ && control_dead_ && !agent.session.online() && rng.one_in(10)) {
      gateway.outbox = agent.outbox = {};
      agent.session.disconnect();
      control_dead_ = agent.logged_in = false;
      gateway.logged_in = true;
      gateway.session.connect();
    } else if (!control_dead_ && !agent.logged_in && rng.one_in(3)) {
      agent.logged_in = true;
      tickets_.clear();
      agent.session.connect();
    }
  }

  void dial() {
    for (; !tickets_.empty() && tickets_.front().first <= now; tickets_.pop_front()) {
      const auto ticket = tickets_.front().second;
      if (now < path_back_ || !data_links_get_through) continue;
      if (faulty && rng.one_in(20)) present(ticket);  // an eavesdropper uses the ticket first
      auto link = present(ticket);
      const auto answer = link.second->to[1].pull(tunnel::Preamble::kSize, Duration::max());
      if (const auto preamble = tunnel::Preamble::decode(answer)) {
        agent.session.idle_links().add(
            {.id = ticket.link, .encrypted = ticket.encrypted, .socket = std::move(link.first)}, preamble->value);
        if (faulty && rng.one_in(5)) CHECK(present(ticket).second->ends[0] == nullptr);  // a replay fails
      } else {
        agent.session.idle_links().discard(ticket.link);
      }
    }
  }

  std::pair<std::unique_ptr<net::Socket>, std::shared_ptr<SimulatedConnection>> present(const tunnel::Ticket& ticket) {
    const auto connection = connections_.emplace_back(std::make_shared<SimulatedConnection>());
    connection->encrypted = ticket.encrypted;
    std::unique_ptr<net::Socket> accepted = std::make_unique<Link>(*this, connection, 0);
    gateway.session.idle_links().redeem(ticket.value, ticket.encrypted, accepted);
    return {std::make_unique<Link>(*this, connection, 1), connection};
  }

  std::list<std::shared_ptr<SimulatedConnection>> connections_;
  std::deque<std::pair<Duration, tunnel::Ticket>> tickets_;
  Duration path_back_{0};
  bool control_dead_ = true;
};

// The smallest well-formed ClientHello. No byte has its high bit set.
inline std::string small_hello() {
  using namespace std::string_literals;
  return "\x16\x03\x01\x00\x2d\x01\x00\x00\x29\x03\x03"s + std::string(32, 'r') + "\x00\x00\x02\x13\x01\x01\x00"s;
}

}  // namespace towline::test
