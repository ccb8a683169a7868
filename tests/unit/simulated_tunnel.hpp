#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <list>
#include <random>

#include "proxy/tunnel/protocol/session.hpp"

// Two real Sessions, with a made-up clock and a network that misbehaves by a seed.
namespace towline::test {

using namespace std::chrono_literals;

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}
  std::size_t below(std::size_t limit) { return engine_() % limit; }
  bool one_in(std::size_t count) { return below(count) == 0; }
  Duration up_to(Duration most) { return Duration(below(static_cast<std::size_t>(most.count()) + 1)); }

 private:
  std::mt19937_64 engine_;
};

// One direction of a connection: in order, late, and of limited room.
struct Queue {
  void push(std::string_view bytes, Duration due) {
    size += bytes.size();
    pieces.emplace_back(std::max(due, pieces.empty() ? due : pieces.back().first), bytes);
  }

  std::string pull(std::size_t most, Duration now) {
    if (pieces.empty() || pieces.front().first > now) return {};
    auto taken = pieces.front().second.substr(0, most);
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

  class Link;

  struct Cable {
    std::array<Queue, 2> to;
    std::array<Link*, 2> ends{};
    std::array<bool, 2> reset{};
    bool dead = false;
    bool sealed = false;
  };

  class Link final : public io::Socket {
   public:
    Link(SimulatedTunnel& world, std::shared_ptr<Cable> cable, std::size_t side)
        : world_(world), cable_(std::move(cable)), side_(side) {
      set_connected();
      cable_->ends.at(side_) = this;
    }
    ~Link() override {
      cable_->ends.at(side_) = nullptr;
      if (!cable_->dead) cable_->reset.at(1 - side_) = true;
    }

    io::Transfer read(std::span<char> buffer) override {
      const auto bytes = cable_->dead ? "" : cable_->to.at(side_).pull(buffer.size(), world_.now);
      if (!bytes.empty()) return {.status = io::Transfer::moved, .bytes = bytes.copy(buffer.data(), buffer.size())};
      if (!error()) return {};
      return {.status = world_.dice.one_in(2) ? io::Transfer::failed : io::Transfer::ended};  // as a middlebox may
    }

    io::Transfer write(std::span<const char> bytes) override {
      auto& queue = cable_->to.at(1 - side_);
      if (error()) return {.status = io::Transfer::failed};
      if (queue.size > 100'000) return {};
      const std::string_view taken(bytes.data(),
                                   bytes.size() < 100 ? bytes.size() : 1 + world_.dice.below(bytes.size()));
      if (!cable_->sealed && !taken.starts_with("towline")) world_.on_bare_bytes(taken);
      queue.push(taken, world_.now + world_.delay());
      return {.status = io::Transfer::moved, .bytes = taken.size()};
    }

    void end_writing() override { FAIL("a link is never half-closed"); }
    [[nodiscard]] std::size_t unsent() const override { return 0; }
    void yield() override {}

    void step() {
      if (cable_->reset.at(side_)) fail(io::Error::reset());
      notify();
    }

   private:
    void apply_linger(bool /*reset*/) override {}

    SimulatedTunnel& world_;
    std::shared_ptr<Cable> cable_;
    std::size_t side_;
  };

  struct End final : tunnel::Session::Owner {
    End(SimulatedTunnel& all, tunnel::Role role, std::size_t window, std::size_t memory)
        : world(all),
          pool(memory),
          session(*this, pool,
                  {.role = role, .window = window, .their_window = window, .plain_spares = 2, .sealed_spares = 2}) {}

    [[nodiscard]] Duration now() const override { return world.now; }
    void flush() override {}
    void settle_soon() override { stirred = true; }
    void note(log::Level /*level*/, std::string what) override { notes.push_back(std::move(what)); }
    void on_open(const tunnel::Open& open) override { world.on_stream(open.stream, session.accept(open)); }
    void on_ticket(const tunnel::Ticket& ticket) override {
      world.tickets_.emplace_back(world.now + world.delay(), ticket);
    }
    void send(const tunnel::Frame& frame) override {
      std::string bytes;
      tunnel::encode(frame, bytes);
      if (world.stormy && world.dice.one_in(10)) bytes += bytes;
      if (!world.control_dead_) outbox.push(bytes, world.now + world.delay());
    }

    void step(Queue& incoming) {
      while (logged_in && !world.control_dead_) {
        const auto bytes = incoming.pull(SIZE_MAX, world.now);
        if (bytes.empty()) break;
        for (std::string_view rest = bytes; !rest.empty();)
          session.receive(tunnel::decode(rest).value().value_or(tunnel::Frame()));
      }
      if (session.wants_watching()) next_tick = std::min(next_tick, world.now + 100ms);
      if (world.now >= next_tick) next_tick = world.now + session.tick();
      if (std::exchange(stirred, false)) session.settle();
    }

    [[nodiscard]] std::size_t noted(std::string_view text) const {
      return static_cast<std::size_t>(
          std::ranges::count_if(notes, [&](const std::string& each) { return each.contains(text); }));
    }

    SimulatedTunnel& world;
    tunnel::RetentionPool pool;
    tunnel::Session session;
    Queue outbox;
    std::vector<std::string> notes;
    Duration next_tick{0};
    bool stirred = false;
    bool logged_in = false;
  };

  SimulatedTunnel(std::uint64_t seed, std::size_t window, std::size_t memory)
      : dice(seed),
        gateway(*this, tunnel::Role::gateway, window, memory),
        agent(*this, tunnel::Role::agent, window, memory) {}

  void step() {
    now += kStep;
    if (stormy) misbehave();
    log_in();
    dial();
    gateway.step(agent.outbox);
    agent.step(gateway.outbox);
    cables_.remove_if([](const auto& cable) { return cable->ends[0] == nullptr && cable->ends[1] == nullptr; });
    for (const auto& cable : cables_) {
      for (auto*& end : cable->ends) {
        if (end != nullptr) end->step();
      }
    }
  }

  void run(Duration time) {
    for (const auto until = now + time; now < until;) step();
  }

  // Without a sign. No login or new link gets through for `outage`.
  void cut_everything(Duration outage) {
    control_dead_ = true;
    path_back_ = now + outage;
    cut_data_links();
  }

  void cut_data_links() {
    for (const auto& cable : cables_) cable->dead = true;
  }

  Duration now{1000};
  Dice dice;
  bool stormy = false;
  std::function<void(tunnel::StreamId, std::unique_ptr<io::Socket>)> on_stream;
  std::function<void(std::string_view)> on_bare_bytes = [](std::string_view) {};
  End gateway;
  End agent;

 private:
  Duration delay() { return dice.up_to(stormy && dice.one_in(200) ? 3s : 20ms); }

  void misbehave() {
    for (const auto& cable : cables_) {
      if (!dice.one_in(100)) continue;
      cable->dead = cable->dead || dice.one_in(2);
      for (auto& reset : cable->reset) reset = reset || dice.one_in(2);
    }
    if (dice.one_in(300)) {
      control_dead_ = true;
      for (auto* end : {&gateway, &agent}) {
        if (dice.one_in(2)) end->session.disconnect();
      }
    }
    if (dice.one_in(2000)) cut_everything(dice.up_to(12s));
  }

  // The gateway takes a login some time before the agent hears of it, if it ever does.
  void log_in() {
    if (now >= path_back_ && control_dead_ && !agent.session.online() && dice.one_in(10)) {
      gateway.outbox = agent.outbox = {};
      agent.session.disconnect();
      control_dead_ = agent.logged_in = false;
      gateway.logged_in = true;
      gateway.session.connect();
    } else if (!control_dead_ && !agent.logged_in && dice.one_in(3)) {
      agent.logged_in = true;
      tickets_.clear();
      agent.session.connect();
    }
  }

  void dial() {
    for (; !tickets_.empty() && tickets_.front().first <= now; tickets_.pop_front()) {
      const auto ticket = tickets_.front().second;
      if (now < path_back_) continue;
      if (stormy && dice.one_in(20)) present(ticket);  // an observer is faster
      auto link = present(ticket);
      const auto answer = link.second->to[1].pull(tunnel::Preamble::kSize, Duration::max());
      if (const auto preamble = tunnel::Preamble::decode(answer)) {
        agent.session.spares().add({.id = ticket.link, .sealed = ticket.sealed, .socket = std::move(link.first)},
                                   preamble->value);
        if (stormy && dice.one_in(5)) CHECK(present(ticket).second->ends[0] == nullptr);  // or slower
      } else {
        agent.session.spares().discard(ticket.link);
      }
    }
  }

  std::pair<std::unique_ptr<io::Socket>, std::shared_ptr<Cable>> present(const tunnel::Ticket& ticket) {
    const auto cable = cables_.emplace_back(std::make_shared<Cable>());
    cable->sealed = ticket.sealed;
    std::unique_ptr<io::Socket> accepted = std::make_unique<Link>(*this, cable, 0);
    gateway.session.spares().redeem(ticket.value, ticket.sealed, accepted);
    return {std::make_unique<Link>(*this, cable, 1), cable};
  }

  std::list<std::shared_ptr<Cable>> cables_;
  std::deque<std::pair<Duration, tunnel::Ticket>> tickets_;
  Duration path_back_{0};
  bool control_dead_ = true;
};

// The least ClientHello that is well-formed. No byte has its high bit set.
inline std::string small_hello() {
  using namespace std::string_literals;
  return "\x16\x03\x01\x00\x2d\x01\x00\x00\x29\x03\x03"s + std::string(32, 'r') + "\x00\x00\x02\x13\x01\x01\x00"s;
}

}  // namespace towline::test
