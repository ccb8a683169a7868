#include "proxy/tunnel/agent/agent_keys.hpp"

#include <fmt/core.h>

#include "proxy/base/text.hpp"

namespace towline::tunnel {

AgentKeys::AgentKeys(event::Loop& loop, std::filesystem::path directory, Enrolment enrolment, tls::Identity identity,
                     std::function<void(std::string)> warn)
    : directory_(std::move(directory)), enrolment_(std::move(enrolment)), warn_(std::move(warn)), writer_(loop) {
  keys_.push_back(std::move(identity));
  for (const auto& key : enrolment_.previous_keys) keys_.push_back(tls::Identity::load(key).value_or(newest()));
}

bool AgentKeys::on_deferred() {
  if (keys_.size() == 1 || in_use_ > 0) return false;
  in_use_ = 1;
  token_refusal_.reset();
  return true;
}

AgentKeys::AfterRefusal AgentKeys::on_refused(const Problem& refusal) {
  if (in_use_ == 0) token_refusal_ = refusal;
  in_use_ = (in_use_ + 1) % keys_.size();
  if (in_use_ > 0) return AfterRefusal::try_older_key;
  if (!token_refusal_) return AfterRefusal::token_deferred;
  refusal_ = token_refusal_;
  return AfterRefusal::not_enrolled;
}

void AgentKeys::on_accepted() {
  refusal_.reset();
  if (!has_token()) return;
  if (in_use_ == 0) {
    enrolment_.used = tls::sha256(enrolment_.secret);
  } else if (token_refusal_) {
    warn_(fmt::format("with the new token, {}; so it keeps its old key", token_refusal_->what));
    enrolment_.private_key = enrolment_.previous_keys.at(in_use_ - 1);
    keys_.front() = in_use();
  } else {
    warn_("it cannot take the new token now, so that waits for this agent's next start");
    return;
  }
  in_use_ = 0;
  keys_.resize(1);
  enrolment_.previous_keys.clear();
  enrolment_.secret.clear();
  // A failed write is harmless: the next start offers the secret again, and the gateway already knows the key.
  writer_.start([directory = directory_, enrolment = enrolment_] { return write_enrolment(directory, enrolment); },
                [this](const Result<void>& written) {
                  if (!written) warn_(one_line(written.error()));
                });
}

}  // namespace towline::tunnel
