#pragma once

#include "proxy/event/work.hpp"
#include "proxy/tunnel/enrolment/state.hpp"
#include "tls/identity.hpp"

namespace towline::tunnel {

// Chooses the key that an agent logs in with, and keeps its enrolment up to date. Each token brings a new key. Until
// the gateway accepts it, older keys are tried too, so that a bad token does not cost the agent the enrolment that it
// has.
class AgentKeys {
 public:
  enum class AfterRefusal : std::uint8_t {
    try_older_key,
    token_deferred,  // no older key works, but the gateway may yet take the token
    not_enrolled,    // the gateway has refused every key, and refusal() says why
  };

  // `identity` is that of the enrolment's own key.
  AgentKeys(event::Loop& loop, std::filesystem::path directory, Enrolment enrolment, tls::Identity identity,
            std::function<void(std::string)> warn);

  // Each takes the gateway's answer to a login with in_use().
  void on_accepted();
  AfterRefusal on_refused(const Problem& refusal);
  // Returns whether there is an older key to try at once.
  bool on_deferred();

  [[nodiscard]] const Enrolment& enrolment() const { return enrolment_; }
  [[nodiscard]] std::filesystem::path file() const { return directory_ / enrolment_.file_name(); }
  [[nodiscard]] const tls::Identity& newest() const { return keys_.front(); }
  [[nodiscard]] const tls::Identity& in_use() const { return keys_[in_use_]; }
  // The secret to send with in_use(), which is empty unless that is the key of a token.
  [[nodiscard]] std::string secret() const { return in_use_ == 0 ? enrolment_.secret : ""; }
  [[nodiscard]] bool has_token() const { return !enrolment_.secret.empty(); }
  // Set from when the gateway has refused every key until it accepts one.
  [[nodiscard]] const std::optional<Problem>& refusal() const { return refusal_; }

 private:
  std::filesystem::path directory_;
  Enrolment enrolment_;
  std::vector<tls::Identity> keys_;  // the enrolment's own key, and then its previous keys
  std::size_t in_use_ = 0;
  std::optional<Problem> token_refusal_;  // while an older key is in use; unset if the token has only been deferred
  std::optional<Problem> refusal_;
  std::function<void(std::string)> warn_;
  event::Work writer_;
};

}  // namespace towline::tunnel
