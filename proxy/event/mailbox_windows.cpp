#include "proxy/event/mailbox.hpp"

namespace towline::event {

// A socket stays with its first completion port, so a second loop would have nothing to do.
bool Mailbox::available() {
  return false;
}

std::unique_ptr<Mailbox> Mailbox::open(Loop& /*loop*/) {
  return nullptr;
}

}  // namespace towline::event
