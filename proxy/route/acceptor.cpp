#include "proxy/route/acceptor.hpp"

#include "proxy/route/listener_registry.hpp"

namespace towline::route {

Acceptor::Acceptor(event::Loop& loop, ListenerRegistry& registry, const Endpoint& endpoint, Options options)
    : registry_(registry), endpoint_(endpoint), options_(std::move(options)), pause_(loop, [this] { resume(); }) {}

Acceptor::~Acceptor() {
  if (listener_) registry_.remove(*this);
}

void Acceptor::on_ready() {
  for (int count = 0; count < options_.batch; ++count) {
    if (options_.may_accept && !options_.may_accept()) return;
    auto client = listener_->accept();
    if (client) {
      options_.on_client(std::move(*client));
      continue;
    }
    if (client.error().kind() == Error::Kind::would_block) return;
    if (options_.on_error) options_.on_error(client.error());
    pause_.start(options_.pause_after_error);
    return;
  }
  listener_->yield();
}

void Acceptor::accept_waiting() {
  for (int count = 0; count < kAcceptsAtClose; ++count) {
    auto client = listener_->accept();
    if (!client) return;
    options_.on_client(std::move(*client));
  }
}

}  // namespace towline::route
