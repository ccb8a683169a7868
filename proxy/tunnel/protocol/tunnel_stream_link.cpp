// The part of TunnelStream that takes links, writes to them and loses them.
#include "proxy/tunnel/protocol/tunnel_stream.hpp"

namespace towline::tunnel {

net::Socket* TunnelStream::link_socket() const {
  const auto* own = std::get_if<Own>(&link_);
  return own != nullptr ? own->socket.get() : nullptr;
}

bool TunnelStream::link_encrypted() const {
  const auto* own = std::get_if<Own>(&link_);
  return own != nullptr && own->encrypted;
}

bool TunnelStream::writing() const {
  const auto* own = std::get_if<Own>(&link_);
  const auto* on_shared = std::get_if<Shared>(&link_);
  return (own != nullptr && own->writing) || (on_shared != nullptr && on_shared->writing);
}

// Whether the stream flows on a link of its own that both ends know of, and has nothing for its session to do.
bool TunnelStream::steady() const {
  const auto& mine = state_.mine();
  const auto& theirs = state_.theirs();
  const auto flags = static_cast<unsigned>(mine.flags | theirs.flags);
  return !abort_reason_ && writing() && link_socket() != nullptr && link_socket()->movable() != nullptr &&
         theirs.generation == mine.generation && (flags & Status::reached) != 0 &&
         (flags & (Status::reset | Status::closed)) == 0;
}

void TunnelStream::attach_shared(std::uint32_t generation) {
  drop_link(false);
  link_ = Shared{};
  state_.record_link(generation, kSharedLink);
  wake_later();
  // Data frames name their offset, so the gateway need not wait to learn the agent's, unless its copy starts later.
  if (!options_.assigns_links || state_.theirs().received >= replay_.begin()) start_writing();
}

// A stream at rest reports only with the next heartbeat, so that thousands of them do not delay the busy ones. If the
// peer waits for something, that end reports at once, and is then answered.
void TunnelStream::on_login() {
  state_.report_again();
  state_.suspect_link();
  if (state_.at_rest() && writing()) return;
  if (shared() && writing()) start_writing();
  mark_pending();
}

void TunnelStream::on_control_link_lost() {
  if (shared()) lose_link(false);
}

void TunnelStream::attach(std::uint32_t generation, Link link) {
  drop_link(false);
  state_.record_link(generation, link.id);
  wake_later();
  if (!link.socket) {
    link_ = Unlinked{};
    state_.record_link_lost(false);
    return;
  }
  link.socket->set_callbacks(*this);
  link.socket->reset_on_close(true);
  link_ = Own{.socket = std::move(link.socket), .encrypted = link.encrypted};
  apply_encryption();
  // The agent writes at once: the Status that assigned the link said how much the gateway has received. The gateway
  // waits for the agent's Status.
  if (link_socket() != nullptr && !options_.assigns_links) start_writing();
}

void TunnelStream::start_writing() {
  assert(state_.linked() && shared() == state_.shared());
  const auto offset = state_.theirs().received;
  if (state_.theirs().has(Status::closed)) return;
  replay_.leave_pipes();
  if (offset < replay_.begin()) {
    abort(Error::aborted(), "its link failed, and there had been no memory for its copy");
    return;
  }
  replay_.rewind(offset);
  if (auto* own = std::get_if<Own>(&link_)) own->writing = true;
  if (shared()) link_ = Shared{.writing = true};
  flush();
}

void TunnelStream::flush() {
  while (writing() && link_socket() != nullptr && replay_.cursor() < replay_.end()) {
    const auto result = link_socket()->write(replay_.unwritten());
    if (result.status == net::IoResult::failed) lose_link(false);
    if (result.status != net::IoResult::moved) break;
    replay_.advance(result.bytes);
  }
  replay_.trim(state_.keeps_replay() || !writing() ? state_.theirs().received : replay_.cursor());
}

void TunnelStream::lose_link(bool silently) {
  drop_link(silently);
  if (state_.survives_link() || state_.finished()) return;
  // Once this end has closed, the peer closing the link is normal, so no reason is logged.
  abort(Error::aborted(), state_.mine().has(Status::closed) ? "" : kNoResume);
}

void TunnelStream::drop_link(bool silently) {
  if (link_socket() == nullptr) return;
  arrivals_ += link_socket()->arrivals();
  link_ = Unlinked{};
  state_.record_link_lost(silently);
  wake_later();
}

void TunnelStream::apply_encryption() {
  if (encryption_.encrypted() == true || state_.theirs().has(Status::sealed)) state_.raise(Status::sealed);
  if (state_.mine().has(Status::sealed) && !link_encrypted()) drop_link(false);
}

}  // namespace towline::tunnel
