#include "proxy/tunnel/agent/agent_keys.hpp"

#include <fmt/core.h>

#include "proxy/base/text.hpp"

namespace towline::tunnel {

AgentKeys::AgentKeys(event::Loop& loop, std::filesystem::path directory, Enrolment enrolment, tls::Identity identity,
                     std::function<void(std::string)> warn)
    : directory_(std::move(directory)),
      enrolment_(std::move(enrolment)),
      newest_(std::move(identity)),
      warn_(std::move(warn)),
      writer_(loop) {
  for (const auto& key : enrolment_.previous_keys) older_.push_back(tls::Identity::load(key).value_or(newest_));
}

const tls::Identity& AgentKeys::in_use() const {
  const auto* older = std::get_if<TryingOlder>(&state_);
  return older == nullptr ? newest_ : older_[older->index];
}

std::string AgentKeys::secret() const {
  return std::holds_alternative<TryingNewest>(state_) ? enrolment_.secret : "";
}

bool AgentKeys::on_deferred() {
  if (older_.empty() || std::holds_alternative<TryingOlder>(state_)) return false;
  state_ = TryingOlder{.index = 0, .token_refusal = std::nullopt};
  return true;
}

AgentKeys::AfterRefusal AgentKeys::on_refused(const Problem& refusal) {
  TryingOlder next{.index = 0, .token_refusal = refusal};
  if (const auto* older = std::get_if<TryingOlder>(&state_))
    next = {.index = older->index + 1, .token_refusal = older->token_refusal};
  if (next.index < older_.size()) {
    state_ = std::move(next);
    return AfterRefusal::try_older_key;
  }
  state_ = TryingNewest{};
  if (!next.token_refusal) return AfterRefusal::token_deferred;
  refusal_ = next.token_refusal;
  return AfterRefusal::not_enrolled;
}

void AgentKeys::on_accepted() {
  refusal_.reset();
  if (!has_token()) return;
  if (const auto* older = std::get_if<TryingOlder>(&state_); older == nullptr) {
    enrolment_.used = tls::sha256(enrolment_.secret);
  } else if (const auto& token_refusal = older->token_refusal) {
    warn_(fmt::format("with the new token, {}; so it keeps its old key", token_refusal->what));
    enrolment_.private_key = enrolment_.previous_keys.at(older->index);
    newest_ = older_[older->index];
  } else {
    warn_("it cannot take the new token now, so that waits for this agent's next start");
    return;
  }
  state_ = TryingNewest{};
  older_.clear();
  enrolment_.previous_keys.clear();
  enrolment_.secret.clear();
  // A failed write is harmless: the next start offers the secret again, and the gateway already knows the key.
  writer_.start([directory = directory_, enrolment = enrolment_] { return write_enrolment(directory, enrolment); },
                [this](const Result<void>& written) {
                  if (!written) warn_(one_line(written.error()));
                });
}

}  // namespace towline::tunnel
