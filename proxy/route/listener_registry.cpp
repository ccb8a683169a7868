#include "proxy/route/listener_registry.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "proxy/base/text.hpp"

namespace towline::route {
namespace {

// Why a listener could not be opened; nothing if the request lets it be skipped.
std::optional<Problem> explain(const ListenerRegistry::Request& request, Error error) {
  using Kind = Error::Kind;
  const Endpoint at{.address = request.bind.address, .port = request.port};
  const auto& bind = request.bind_option;
  if (request.skipped != nullptr && (error.kind() == Kind::in_use || error.kind() == Kind::denied)) {
    *request.skipped = error;
    return std::nullopt;
  }
  auto fix = (request.udp ? net::DatagramSocket::advice : net::Listener::advice)(error, at, bind);
  if (error.kind() == Kind::no_such_address || error.kind() == Kind::no_family) {
    if (request.bind.optional) return std::nullopt;
    fix = fmt::format(
        "This host does not have that address. Give {} one that it has, or leave it out to listen on all.", bind);
  } else if (error.kind() == Kind::exhausted) {
    fix = "Raise this process's limit on descriptors, or expose fewer ports. Each port takes one for each address.";
  } else if (fix.empty()) {
    fix = bind == request.port_option ? fmt::format("Check {}.", bind)
                                      : fmt::format("Check {} and {}.", bind, request.port_option);
  }
  return Problem{
      .what = fmt::format("cannot listen on {}: {}", net::ListenAddress::of(at, request.udp).text(), error.text()),
      .fix = fix};
}

}  // namespace

Result<std::unique_ptr<Acceptor>> ListenerRegistry::open(const Request& request, Acceptor::Options options) {
  const Endpoint at{.address = request.bind.address, .port = request.port};
  std::unique_ptr<Acceptor> acceptor(new Acceptor(loop_, *this, at, std::move(options)));
  auto listener = listen(at, request.reuse_port, *acceptor);
  if (listener) {
    acceptor->listener_ = std::move(*listener);
    open_.emplace(at, acceptor.get());
    return acceptor;
  }
  if (const auto skipped = on_failure(request, listener.error()); !skipped) return std::unexpected(skipped.error());
  return nullptr;
}

Result<std::shared_ptr<net::DatagramSocket>> ListenerRegistry::open_udp(const Request& request,
                                                                        net::DatagramSocket::Callbacks& callbacks) {
  const Endpoint at{.address = request.bind.address, .port = request.port};
  auto socket = listen_udp(at, request.reuse_port, callbacks);
  if (socket) {
    std::shared_ptr shared = std::move(*socket);
    open_udp_[at] = shared;
    return shared;
  }
  if (const auto skipped = on_failure(request, socket.error()); !skipped) return std::unexpected(skipped.error());
  return nullptr;
}

// Succeeds if the process goes on without that listener.
Result<void> ListenerRegistry::on_failure(const Request& request, Error error) {
  auto found = explain(request, error);
  if (found && !inherits()) return std::unexpected(std::move(*found));
  if (found) missed_.push_back(std::move(*found));
  return {};
}

Result<void> ListenerRegistry::try_open(const Request& request) {
  struct Unread final : net::DatagramSocket::Callbacks {
    void on_messages(std::span<net::DatagramSocket::Message> /*messages*/, std::size_t /*lost*/) override {}
  } unread;
  const auto outcome = [](const auto& opened) { return opened ? Result<void>() : std::unexpected(opened.error()); };
  return request.udp ? outcome(open_udp(request, unread)) : outcome(open(request, {.on_client = nullptr}));
}

net::DatagramSocket::Opened ListenerRegistry::listen_udp(const Endpoint& at, bool reuse_port,
                                                         net::DatagramSocket::Callbacks& callbacks) {
  if (const auto kept = inherited_.extract(net::ListenAddress::of(at, true))) {
    auto socket = net::DatagramSocket::inherit(loop_, descriptors_->take(kept.mapped()), callbacks);
    if (socket) (*socket)->share_port(reuse_port);
    return socket;
  }
  for (const auto descriptor : inherited_that_block(at, true)) descriptors_->close(descriptor);
  return net::DatagramSocket::listen(loop_, at, reuse_port, callbacks);
}

Result<std::vector<std::unique_ptr<Acceptor>>> ListenerRegistry::open_all(const config::ListenConfig& listen,
                                                                          const Acceptor::Options& options) {
  std::vector<std::unique_ptr<Acceptor>> acceptors;
  for (const auto& bind : listen.binds) {
    auto acceptor = open(
        {.bind = bind, .port = listen.port, .bind_option = listen.spelling, .port_option = listen.spelling}, options);
    if (!acceptor) return std::unexpected(acceptor.error());
    if (*acceptor) acceptors.push_back(std::move(*acceptor));
  }
  return acceptors;
}

std::expected<std::unique_ptr<net::Listener>, Error> ListenerRegistry::listen(const Endpoint& at, bool reuse_port,
                                                                              Acceptor& acceptor) {
  if (const auto kept = inherited_.extract(net::ListenAddress::of(at, false)))
    return net::Listener::inherit(loop_, descriptors_->take(kept.mapped()), reuse_port, acceptor);
  for (const auto descriptor : inherited_that_block(at, false)) {
    // Closing the old listener would reset the clients in its queue.
    const auto old = net::Listener::inherit(loop_, descriptors_->take(descriptor), false, acceptor);
    for (int count = 0; old && count < Acceptor::kAcceptsAtClose; ++count) {
      auto client = (*old)->accept();
      if (!client) break;
      const Endpoint dialled{.address = client->dialled, .port = at.port};
      displaced_.emplace_back(dialled, std::move(*client));
    }
  }
  return net::Listener::open(loop_, at, reuse_port, acceptor);
}

std::vector<std::uint32_t> ListenerRegistry::inherited_that_block(const Endpoint& at, bool udp) const {
  std::vector<std::uint32_t> found;
  for (auto old = inherited_.lower_bound({.port = at.port, .udp = udp, .address = {}});
       old != inherited_.end() && old->first.port == at.port && old->first.udp == udp; ++old) {
    if (blocks(old->first.endpoint(), at)) found.push_back(old->second);
  }
  return found;
}

void ListenerRegistry::inherit(std::map<net::ListenAddress, std::uint32_t> listeners,
                               os::InheritedDescriptors& descriptors) {
  inherited_ = std::move(listeners);
  descriptors_ = &descriptors;
}

void ListenerRegistry::end_inheritance() {
  for (const auto& [at, descriptor] : std::exchange(inherited_, {})) descriptors_->close(descriptor);
  descriptors_ = nullptr;
  for (auto& [dialled, client] : std::exchange(displaced_, {})) {
    auto found = open_.find(dialled);
    if (found == open_.end()) found = open_.find({.address = dialled.address.wildcard(), .port = dialled.port});
    if (found != open_.end()) found->second->options_.on_client(std::move(client));
  }
}

void ListenerRegistry::remove(const Acceptor& acceptor) {
  const auto [first, last] = open_.equal_range(acceptor.endpoint());
  open_.erase(std::find_if(first, last, [&](const auto& entry) { return entry.second == &acceptor; }));
}

std::string endpoints_text(const std::vector<std::unique_ptr<Acceptor>>& acceptors) {
  std::vector<Endpoint> endpoints;
  endpoints.reserve(acceptors.size());
  for (const auto& acceptor : acceptors) endpoints.push_back(acceptor->endpoint());
  return list_text(endpoints);
}

}  // namespace towline::route
