#include "proxy/pump/transfer.hpp"

#include "proxy/net/remote_connect.hpp"

namespace towline::pump {

Transfer::Transfer(Resources& resources, Sockets sockets, Callbacks& owner)
    : resources_(&resources),
      owner_(&owner),
      sockets_(std::move(sockets)),
      upstream_(*sockets_.client, *sockets_.target),
      downstream_(*sockets_.target, *sockets_.client) {
  sockets_.client->set_callbacks(*this);
  sockets_.target->set_callbacks(*this);
}

void Transfer::deliver(std::span<const char> from_client, std::span<const char> from_target) {
  assert(is_this_thread());
  upstream_.deliver(from_client);
  downstream_.deliver(from_target);
}

void Transfer::run() {
  assert(is_this_thread() && sockets_.client);
  const auto bulk_before = bulk();
  const auto written_before = upstream_.written() + downstream_.written();
  bool has_turn = false;
  for (auto* direction : {&upstream_, &downstream_}) {
    if (!check_sockets()) break;
    if (direction->has_bulk() && !has_turn) {
      has_turn = resources_->bulk_turns.has_turn(again_);
      if (!has_turn) continue;
      resources_->bulk_turns.spend(1);
    }
    direction->run(*resources_);
  }
  if (!check_sockets()) flush();
  auto moved = bulk() > bulk_before ? Moved::bulk : Moved::nothing_notable;
  if (upstream_.written() + downstream_.written() > written_before && !upstream_.large() && !downstream_.large())
    moved = Moved::small_message;
  owner_->on_run(moved);
}

// Returns whether both still work.
bool Transfer::check_sockets() {
  if (!failure_ && sockets_.client->error()) failure_ = Outcome::client_failed;
  if (!failure_ && sockets_.target->error()) failure_ = Outcome::target_failed;
  return !failure_;
}

void Transfer::flush() {
  const bool client_lost = failure_ == Outcome::client_failed;
  const auto& survivor = *(client_lost ? sockets_.target : sockets_.client);
  auto& saved = client_lost ? upstream_ : downstream_;
  auto& lost = client_lost ? downstream_ : upstream_;
  // Discards what the survivor sends, since a peer that writes everything before it reads would otherwise block. This
  // stops once it has our FIN: it could then finish as if the stream had ended cleanly.
  if (saved.state() != Direction::State::ended && !survivor.error()) lost.run(*resources_);
  if (!survivor.error()) saved.run(*resources_);
}

bool Transfer::flushed() const {
  assert(is_this_thread() && failure_);
  const bool client_lost = failure_ == Outcome::client_failed;
  auto& survivor = *(client_lost ? sockets_.target : sockets_.client);
  if (survivor.error()) return true;
  const auto* remote = survivor.remote_connect();
  return (client_lost ? upstream_ : downstream_).state() != Direction::State::open &&
         ((remote != nullptr && remote->resets_in_order()) || survivor.unsent() == 0);
}

std::optional<Outcome> Transfer::outcome() const {
  using enum Direction::State;
  assert(is_this_thread());
  if (failure_) return failure_;
  if (upstream_.state() == no_memory || downstream_.state() == no_memory) return Outcome::no_memory;
  if (upstream_.state() == ended && downstream_.state() == ended) return Outcome::clean;
  return std::nullopt;
}

std::size_t Transfer::unsent() const {
  assert(is_this_thread());
  const auto of = [](const net::Socket& socket) { return socket.error() ? 0 : socket.unsent(); };
  return of(*sockets_.client) + of(*sockets_.target);
}

Progress Transfer::progress() const {
  assert(is_this_thread());
  return {.to_target = upstream_.written(),
          .to_client = downstream_.written(),
          .spliced = upstream_.spliced() + downstream_.spliced(),
          .waiting = upstream_.waiting() + downstream_.waiting() > 0,
          .half_closed = upstream_.state() != downstream_.state()};
}

std::uint64_t Transfer::bulk() const {
  assert(is_this_thread());
  return upstream_.bulk() + downstream_.bulk();
}

Transfer::Sockets Transfer::release() {
  assert(is_this_thread());
  again_.cancel();
  // The transfer itself is destroyed later, perhaps after the pool of its pipes.
  upstream_.drop_waiting();
  downstream_.drop_waiting();
  sockets_.client->clear_callbacks();
  sockets_.target->clear_callbacks();
  return std::move(sockets_);
}

bool Transfer::can_move() const {
  const auto agrees = [](net::Socket& socket) {
    return !socket.error() && socket.movable() != nullptr && socket.movable()->can_move();
  };
  return !outcome() && agrees(*sockets_.client) && agrees(*sockets_.target);
}

void Transfer::leave_main_loop(net::Stay& stay) {
  leave();
  sockets_.client->movable()->leave_main_loop(stay);
  sockets_.target->movable()->leave_main_loop(stay);
}

Error Transfer::join_worker(Resources& resources, Callbacks& owner) {
  arrive(resources, owner);
  const auto first = sockets_.client->movable()->join_worker(resources.loop);
  const auto second = sockets_.target->movable()->join_worker(resources.loop);
  return first ? first : second;
}

void Transfer::leave_worker() {
  leave();
  sockets_.client->movable()->leave_worker();
  sockets_.target->movable()->leave_worker();
}

void Transfer::rejoin_main_loop(Resources& resources, Callbacks& owner) {
  arrive(resources, owner);
  sockets_.client->movable()->rejoin_main_loop(resources.loop);
  sockets_.target->movable()->rejoin_main_loop(resources.loop);
}

void Transfer::leave() {
  assert(is_this_thread());
  again_.cancel();
  resources_ = nullptr;
  owner_ = nullptr;
}

void Transfer::arrive(Resources& resources, Callbacks& owner) {
  assert(resources_ == nullptr);
  resources_ = &resources;
  owner_ = &owner;
  resources.loop.call_next_iteration(again_);
}

}  // namespace towline::pump
