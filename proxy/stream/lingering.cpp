#include "proxy/stream/lingering.hpp"

namespace towline::stream {
namespace {

constexpr std::chrono::seconds kLingerTime{2};
constexpr int kDiscardsPerIteration = 4;

}  // namespace

Lingering::Lingering(pump::Resources& resources, std::unique_ptr<net::Socket> client, tls::HelloInspector& hello,
                     event::Task on_closed)
    : resources_(resources),
      client_(std::move(client)),
      hello_(hello),
      on_closed_(std::move(on_closed)),
      timer_(resources.loop, [this] { close(); }) {}

void Lingering::start() {
  client_->set_callbacks(*this);
  client_->reset_on_close(false);
  timer_.start(kLingerTime);
  if (discard_input()) {
    client_->shutdown_write();
  } else {
    close();
  }
}

void Lingering::on_ready() {
  if (!discard_input()) close();
}

// Returns false once the client should be closed.
bool Lingering::discard_input() {
  for (int reads = 0; reads < kDiscardsPerIteration; ++reads) {
    if (hello_.state() == tls::HelloInspector::State::not_tls) {
      client_->reset_on_close(true);
      return false;
    }
    const auto result = client_->read(resources_.buffer);
    if (result.status != net::IoResult::moved) return result.status == net::IoResult::blocked;
    hello_.scan(std::span(resources_.buffer).first(result.bytes));
  }
  client_->yield();
  return true;
}

void Lingering::close() {
  discard_input();
  client_.reset();
  timer_.stop();
  on_closed_();
}

}  // namespace towline::stream
