#include "proxy/tunnel/protocol/encryption_choice.hpp"

#include "proxy/tunnel/protocol/timers.hpp"

namespace towline::tunnel {

EncryptionChoice::EncryptionChoice(config::Encryption encrypt) {
  if (encrypt != config::Encryption::automatic) encrypted_ = encrypt == config::Encryption::always;
}

void EncryptionChoice::from_client(std::span<const char> bytes) {
  inspector_.scan(bytes);
  if (encrypted_) return;
  if (inspector_.state() == tls::HelloInspector::State::not_tls) {
    decide(true);
    return;
  }
  start_.append(bytes.data(), bytes.size());
  if (!inspector_.undecided()) decide(!tls::starts_with_valid_hello(start_));
}

void EncryptionChoice::no_hello_follows() {
  if (!encrypted_) decide(true);
}

void EncryptionChoice::tick(Duration now) {
  if (start_.empty()) return;
  started_at_ = started_at_.value_or(now);
  if (now - *started_at_ >= timers::kRestOfHello) decide(true);
}

void EncryptionChoice::decide(bool encrypted) {
  encrypted_ = encrypted;
  std::string().swap(start_);
}

}  // namespace towline::tunnel
