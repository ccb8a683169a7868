#include "proxy/tunnel/protocol/encryption_choice.hpp"

#include "proxy/tunnel/protocol/timers.hpp"

namespace towline::tunnel {

Sealing::Sealing(config::Encryption encrypt) {
  if (encrypt != config::Encryption::automatic) sealed_ = encrypt == config::Encryption::always;
}

void Sealing::from_client(std::span<const char> bytes) {
  scanner_.scan(bytes);
  if (sealed_) return;
  if (scanner_.state() == tls::HelloScanner::State::not_tls) {
    decide(true);
    return;
  }
  start_.append(bytes.data(), bytes.size());
  if (!scanner_.undecided()) decide(!tls::starts_with_sound_hello(start_));
}

void Sealing::no_hello_follows() {
  if (!sealed_) decide(true);
}

void Sealing::tick(Duration now) {
  if (start_.empty()) return;
  started_at_ = started_at_.value_or(now);
  if (now - *started_at_ >= timers::kRestOfHello) decide(true);
}

void Sealing::decide(bool sealed) {
  sealed_ = sealed;
  std::string().swap(start_);
}

}  // namespace towline::tunnel
