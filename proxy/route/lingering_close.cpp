#include "proxy/route/lingering_close.hpp"

namespace towline::route {
namespace {

constexpr std::chrono::seconds kDrainTime{2};
constexpr int kReadsPerTurn = 4;

}  // namespace

Farewells::Farewells(pump::Workspace& workspace, std::size_t most, io::Task on_empty)
    : workspace_(workspace),
      most_(most),
      on_empty_(std::move(on_empty)),
      timer_(workspace.loop, [this] { expire(); }) {}

void Farewells::add(std::unique_ptr<io::Socket> client, const tls::HelloScanner& hello) {
  auto& added = clients_.emplace_back(*this, std::move(client), hello, workspace_.loop.now() + kDrainTime);
  added.socket->observe(added);
  added.socket->reset_on_close(false);
  if (!timer_.running()) timer_.start(kDrainTime);
  if (drain(added)) {
    added.socket->end_writing();
  } else {
    close(added);
  }
  if (clients_.size() > most_) close(clients_.front());
}

void Farewells::close_all() {
  while (!clients_.empty()) close(clients_.front());
}

void Farewells::Client::on_ready() {
  if (!owner.drain(*this)) owner.close(*this);
}

// False when there is nothing more to wait for.
bool Farewells::drain(Client& client) {
  for (int reads = 0; reads < kReadsPerTurn; ++reads) {
    if (client.hello.state() == tls::HelloScanner::State::not_tls) {
      client.socket->reset_on_close(true);
      return false;
    }
    const auto result = client.socket->read(workspace_.buffer);
    if (result.status != io::Transfer::moved) return result.status == io::Transfer::blocked;
    client.hello.scan(std::span(workspace_.buffer).first(result.bytes));
  }
  client.socket->yield();
  return true;
}

void Farewells::close(Client& client) {
  drain(client);
  clients_.remove_if([&](const Client& other) { return &other == &client; });
  if (clients_.empty()) on_empty_();
}

void Farewells::expire() {
  const auto now = workspace_.loop.now();
  while (!clients_.empty() && clients_.front().deadline <= now) close(clients_.front());
  if (!clients_.empty()) timer_.start(clients_.front().deadline - now);
}

}  // namespace towline::route
