#include "proxy/stream/lingering_close.hpp"

namespace towline::route {
namespace {

constexpr std::chrono::seconds kLingerTime{2};
constexpr int kReadsPerIteration = 4;

}  // namespace

LingeringClose::LingeringClose(pump::LoopResources& resources, std::size_t limit, event::Task on_empty)
    : resources_(resources),
      max_(limit),
      on_empty_(std::move(on_empty)),
      timer_(resources.loop, [this] { expire(); }) {}

void LingeringClose::add(std::unique_ptr<net::Socket> client, const tls::HelloInspector& hello) {
  auto& added = clients_.emplace_back(*this, std::move(client), hello, resources_.loop.now() + kLingerTime);
  added.socket->set_callbacks(added);
  added.socket->reset_on_close(false);
  if (!timer_.running()) timer_.start(kLingerTime);
  if (discard_input(added)) {
    added.socket->shutdown_write();
  } else {
    close(added);
  }
  if (clients_.size() > max_) close(clients_.front());
}

void LingeringClose::close_all() {
  while (!clients_.empty()) close(clients_.front());
}

void LingeringClose::Client::on_ready() {
  if (!owner.discard_input(*this)) owner.close(*this);
}

// Reads and discards what the client sends. Returns false once the client should be closed.
bool LingeringClose::discard_input(Client& client) {
  for (int reads = 0; reads < kReadsPerIteration; ++reads) {
    if (client.hello.state() == tls::HelloInspector::State::not_tls) {
      client.socket->reset_on_close(true);
      return false;
    }
    const auto result = client.socket->read(resources_.buffer);
    if (result.status != net::IoResult::moved) return result.status == net::IoResult::blocked;
    client.hello.scan(std::span(resources_.buffer).first(result.bytes));
  }
  client.socket->yield();
  return true;
}

void LingeringClose::close(Client& client) {
  discard_input(client);
  client.socket.reset();
  resources_.loop.deferred_delete(clients_, client);
  if (clients_.empty()) on_empty_();
}

void LingeringClose::expire() {
  const auto now = resources_.loop.now();
  while (!clients_.empty() && clients_.front().deadline <= now) close(clients_.front());
  if (!clients_.empty()) timer_.start(clients_.front().deadline - now);
}

std::vector<SavedLingering> LingeringClose::save(std::vector<net::SavedSocket>& sockets) const {
  std::vector<SavedLingering> saved;
  for (const auto& client : clients_) {
    if (client.socket->save(sockets)) saved.push_back({.client = client.socket->id(), .hello = client.hello});
  }
  return saved;
}

}  // namespace towline::route
