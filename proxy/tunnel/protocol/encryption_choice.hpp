#pragma once

#include <optional>
#include <span>
#include <string>

#include "config/tunnel.hpp"
#include "proxy/base/duration.hpp"
#include "tls/client_hello.hpp"

namespace towline::tunnel {

// Decides from a stream's first bytes whether its links must be encrypted. Each end decides for itself, since only the
// gateway knows what the client sent and only the agent whether the target spoke first. If either end asks for
// encryption, the links are encrypted.
class EncryptionChoice {
 public:
  explicit EncryptionChoice(config::Encryption encrypt);

  void from_client(std::span<const char> bytes);
  // Call when the target has sent bytes or the client has ended. Chooses encryption unless the choice is already made.
  void no_hello_follows();
  void tick(Duration now);

  [[nodiscard]] std::optional<bool> encrypted() const { return encrypted_; }
  // Whether the client has sent at most one TLS hello.
  [[nodiscard]] bool only_hello() const {
    return inspector_.undecided() || inspector_.state() == tls::HelloInspector::State::complete;
  }

 private:
  template <class>
  friend struct upgrade::Conversion;

  void decide(bool encrypted);

  std::optional<bool> encrypted_;
  tls::HelloInspector inspector_;
  std::string start_;
  std::optional<Duration> started_at_;
};

}  // namespace towline::tunnel
