#include "proxy/route/listener_registry.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "proxy/base/text.hpp"
#include "proxy/net/listen_address.hpp"
#include "proxy/net/network.hpp"
#include "proxy/os/process.hpp"

namespace towline::net {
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
  auto fix = (request.udp ? DatagramSocket::advice : Listener::advice)(error, at, bind);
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
      .what = fmt::format("cannot listen on {}: {}", ListenAddress::of(at, request.udp).text(), error.text()),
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

Result<std::shared_ptr<DatagramSocket>> ListenerRegistry::open_udp(const Request& request,
                                                                   DatagramSocket::Callbacks& callbacks) {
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
  struct Unread final : DatagramSocket::Callbacks {
    void on_messages(std::span<DatagramSocket::Message> /*messages*/, std::size_t /*lost*/) override {}
  } unread;
  const auto outcome = [](const auto& opened) { return opened ? Result<void>() : std::unexpected(opened.error()); };
  return request.udp ? outcome(open_udp(request, unread)) : outcome(open(request, {.on_client = nullptr}));
}

DatagramSocket::Opened ListenerRegistry::listen_udp(const Endpoint& at, bool reuse_port,
                                                    DatagramSocket::Callbacks& callbacks) {
  if (const auto kept = inherited_udp_.extract(at)) {
    auto socket = DatagramSocket::inherit(loop_, descriptors_->take(kept.mapped()), callbacks);
    if (socket) (*socket)->share_port(reuse_port);
    return socket;
  }
  for (const auto& [old, descriptor] : inherited_udp_) {
    if (blocks(old, at)) descriptors_->close(descriptor);
  }
  return DatagramSocket::listen(loop_, at, reuse_port, callbacks);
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

std::expected<std::unique_ptr<Listener>, Error> ListenerRegistry::listen(const Endpoint& at, bool reuse_port,
                                                                         Acceptor& acceptor) {
  if (const auto kept = inherited_.extract(at))
    return Listener::inherit(loop_, descriptors_->take(kept.mapped()), reuse_port, acceptor);
  for (auto next = inherited_.begin(); next != inherited_.end();) {
    const auto entry = next++;
    if (!blocks(entry->first, at)) continue;
    // Closing the old listener would reset the clients in its queue.
    const auto old = Listener::inherit(loop_, descriptors_->take(inherited_.extract(entry).mapped()), false, acceptor);
    for (int count = 0; old && count < Acceptor::kAcceptsAtClose; ++count) {
      auto client = (*old)->accept();
      if (!client) break;
      const Endpoint dialled{.address = client->dialled, .port = at.port};
      displaced_.emplace_back(dialled, std::move(*client));
    }
  }
  return Listener::open(loop_, at, reuse_port, acceptor);
}

bool ListenerRegistry::has(const Endpoint& at, bool udp) const {
  return udp ? open_udp_.contains(at) && !open_udp_.at(at).expired() : open_.contains(at);
}

Result<void> ListenerRegistry::try_for_upgrade(const std::vector<Request>& requests) {
  static constexpr std::size_t kForStarting = 16;
  std::size_t added = 0;
  for (auto request : requests) {
    const auto before = added;
    const bool is_range = request.count > 1;
    for (Endpoint at{.address = request.bind.address, .port = request.port}; request.count > 0;
         ++at.port, --request.count)
      added += has(at, request.udp) ? 0U : 1U;
    if (added == before) continue;
    // A range skips its taken ports, so only its address has to work.
    if (is_range) request.port = 0;
    if (auto trial = try_beside_own(request); !trial) return trial;
  }
  if (const auto free = added > 0 ? os::free_descriptors() : SIZE_MAX; added + kForStarting > free) {
    return problem(fmt::format("the new ports need {} descriptors, and {} are free", added, free),
                   "Expose fewer ports, or raise this process's limit on descriptors and restart it.");
  }
  return {};
}

bool ListenerRegistry::is_taken_by_another(const Request& request) const {
  const auto wanted = request.bind.address;
  const auto all = listeners_on(request.port, request.udp);
  return std::ranges::any_of(all, [&](const IpAddress& address) {
    const Endpoint at{.address = address, .port = request.port};
    return (address == wanted || blocks(at, {.address = wanted, .port = request.port})) &&
           std::ranges::count(all, address) > (has(at, request.udp) ? 1 : 0);
  });
}

// The next program closes our listeners that are in the way, so only another program's may fail the trial.
Result<void> ListenerRegistry::try_beside_own(Request request) {
  const Endpoint at{.address = request.bind.address, .port = request.port};
  const auto wanted = request;
  bool in_the_way = false;
  std::vector<std::function<void()>> undo;
  const auto make_way = [&](const Endpoint& old, auto* listener) {
    if (listener == nullptr || !blocks(old, at)) return;
    in_the_way = true;
    if (old.address.is_any()) {
      request.port = 0;  // the port is ours on every address, and a trial on it would take our clients
    } else {
      undo.emplace_back([listener, before = listener->share_port(true)] { listener->share_port(before); });
      request.reuse_port = true;
    }
  };
  if (request.udp) {
    for (const auto& [old, socket] : open_udp_) make_way(old, socket.lock().get());
  } else {
    for (const auto& [old, acceptor] : open_) make_way(old, acceptor->listener_.get());
  }
  auto trial = try_open(request);
  for (const auto& each : undo) each();
  // Such a trial is also let in by another program that shares the port, which the real listener would not be.
  if (trial && in_the_way && !wanted.reuse_port && is_taken_by_another(wanted))
    return on_failure(wanted, Error::in_use());
  return trial;
}

std::vector<SavedListener> ListenerRegistry::save() const {
  std::vector<SavedListener> saved;
  for (const auto& [at, acceptor] : open_) {
    if (const auto descriptor = acceptor->listener_->descriptor())
      saved.push_back({.at = at, .descriptor = *descriptor});
  }
  return saved;
}

std::vector<SavedListener> ListenerRegistry::save_udp() const {
  std::vector<SavedListener> saved;
  for (const auto& [at, weak] : open_udp_) {
    const auto socket = weak.lock();
    if (const auto descriptor = socket ? socket->descriptor() : std::nullopt)
      saved.push_back({.at = at, .descriptor = *descriptor});
  }
  return saved;
}

void ListenerRegistry::inherit(const std::vector<SavedListener>& tcp, const std::vector<SavedListener>& udp,
                               os::InheritedDescriptors& descriptors) {
  descriptors_ = &descriptors;
  for (const auto& [at, descriptor] : tcp) inherited_.emplace(at, descriptor);
  for (const auto& [at, descriptor] : udp) inherited_udp_.emplace(at, descriptor);
}

void ListenerRegistry::end_inheritance() {
  inherited_.clear();
  for (const auto& [at, descriptor] : std::exchange(inherited_udp_, {})) descriptors_->close(descriptor);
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

}  // namespace towline::net
