#include "proxy/tunnel/enrolment/agent_registry.hpp"

#include <algorithm>

#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"
#include "proxy/tunnel/protocol/timers.hpp"
#include "tls/identity.hpp"

namespace towline::tunnel {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMostMembers = 1000;
constexpr std::size_t kMostRevoked = 10'000;  // with the members, this keeps the file under its 1 MiB
constexpr std::size_t kMostRequests = 256;

using Attempts = std::vector<std::pair<tls::Digest, tls::Digest>>;  // a key, and the digest of a secret

std::chrono::system_clock::duration since_1970() {
  return std::chrono::system_clock::now().time_since_epoch();
}

Member* invited(Roster& roster, const tls::Digest& secret) {
  const auto found = std::ranges::find(roster.members, secret, &Member::invitation);
  return found == roster.members.end() ||
                 found->expires <= std::chrono::floor<std::chrono::seconds>(since_1970()).count()
             ? nullptr
             : &*found;
}

bool is_revoked(const Roster& roster, const tls::Digest& key) {
  return std::ranges::count(roster.revoked, key) > 0;
}

void revoke_key(Roster& roster, const Member& member) {
  if (member.key) roster.revoked.push_back(*member.key);
  if (roster.revoked.size() > kMostRevoked) roster.revoked.erase(roster.revoked.begin());
}

void enrol(Roster& roster, const tls::Digest& key, const tls::Digest& secret) {
  auto* member = invited(roster, secret);
  if (member == nullptr || is_revoked(roster, key)) return;
  if (member->key != key) revoke_key(roster, *member);  // a 0.1.0 agent enrols the key that it has
  for (auto& other : roster.members) {
    if (other.key == key) other.key.reset();
  }
  *member = {.name = member->name, .key = key, .used = secret, .invitation = std::nullopt, .expires = 0};
}

// A stranger's attempts cost a reading, and never a write.
Result<Roster> read_and_enrol(const fs::path& directory, const std::string& private_key, const Attempts& attempts) {
  const auto found = read_roster(directory);
  if (!found) return std::unexpected(found.error());
  auto present = found->value_or(Roster{});
  if (present.private_key != private_key) {
    return problem(fmt::format("{} is gone, or has another key", config::path_text(roster_path(directory))),
                   "Restore it, or restart the gateway.");
  }
  if (std::ranges::none_of(attempts, [&](const auto& attempt) { return invited(present, attempt.second) != nullptr; }))
    return present;
  return change_roster(directory, [&](Roster& roster) {
    for (const auto& [key, secret] : attempts) enrol(roster, key, secret);
  });
}

}  // namespace

Result<Roster> open_roster(const fs::path& directory) {
  const auto found = read_roster(directory);
  if (!found) return std::unexpected(found.error());
  const auto& present = *found;
  return present ? *present : change_roster(directory, [](Roster& /*as it is*/) {});
}

Result<Token> invite(const fs::path& directory, const std::string& name, const config::Address& address,
                     Duration life) {
  Token token{.name = name, .address = address, .secret = tls::random_secret()};
  bool room = true;
  const auto roster = change_roster(directory, [&](Roster& changing) {
    auto& members = changing.members;
    auto member = std::ranges::find(members, name, &Member::name);
    room = member != members.end() || members.size() < kMostMembers;
    if (!room) return;
    if (member == members.end()) member = members.emplace(member);
    member->name = name;
    member->invitation = tls::sha256(tls::view(token.secret));
    member->expires = std::chrono::ceil<std::chrono::seconds>(since_1970() + life).count();
  });
  if (!roster) return std::unexpected(roster.error());
  if (!room) return problem(fmt::format("the gateway has {} agents, which is the limit", kMostMembers), "Revoke one.");
  const auto identity = tls::Identity::load(roster->private_key);
  if (!identity) return std::unexpected(identity.error());
  token.fingerprint = identity->fingerprint();
  return token;
}

Result<void> revoke(const fs::path& directory, const std::string& name) {
  const auto found = read_roster(directory);
  if (!found) return std::unexpected(found.error());
  std::vector<std::string> names;
  for (const auto& member : found->value_or(Roster{}).members) names.push_back(member.name);
  if (std::ranges::count(names, name) == 0) {
    return problem(fmt::format("there is no agent called {} in {}", config::quote(name), config::path_text(directory)),
                   names.empty()
                       ? "Nobody has been invited there. Check --state-dir."
                       : fmt::format("{}The agents are {}.", config::suggestion(name, names), config::join(names)));
  }
  const auto changed = change_roster(directory, [&](Roster& roster) {
    const auto member = std::ranges::find(roster.members, name, &Member::name);
    if (member == roster.members.end()) return;
    revoke_key(roster, *member);
    roster.members.erase(member);
  });
  if (!changed) return std::unexpected(changed.error());
  return {};
}

LiveRoster::LiveRoster(io::Loop& loop, fs::path directory, Roster roster, io::Task on_change)
    : directory_(std::move(directory)),
      roster_(std::move(roster)),
      on_change_(std::move(on_change)),
      trouble_log_(loop),
      job_(loop),
      timer_(loop, [this] { work(); }) {
  timer_.start(timers::kReadRoster);
}

const Member* LiveRoster::find(const tls::Digest& key) const {
  const auto found = std::ranges::find(roster_.members, key, &Member::key);
  return found == roster_.members.end() ? nullptr : &*found;
}

void LiveRoster::admit(const tls::Digest& key, const std::string& secret, std::function<void(const Verdict&)> done) {
  const auto* member = find(key);
  if (member != nullptr && (secret.empty() || member->used == tls::sha256(secret))) {
    done(member->name);
  } else if (secret.empty()) {
    done(std::unexpected(Refusal{.reason = "its key is not enrolled, or has been revoked"}));
  } else if (requests_.size() >= kMostRequests) {
    done(std::unexpected(Refusal{.reason = "too many tokens are being tried", .lasting = false}));
  } else {
    requests_.push_back({.key = key, .secret = tls::sha256(secret), .done = std::move(done)});
    work();
  }
}

void LiveRoster::work() {
  timer_.start(timers::kReadRoster);
  if (job_.running()) return;
  Attempts attempts;
  for (const auto& request : requests_) attempts.emplace_back(request.key, request.secret);
  const bool started =
      job_.start([directory = directory_, key = roster_.private_key,
                  attempts] { return read_and_enrol(directory, key, attempts); },
                 [this, requests = requests_](const Result<Roster>& found) { finish(found, requests); });
  if (started) requests_.clear();
}

void LiveRoster::finish(const Result<Roster>& found, const std::vector<Request>& requests) {
  const auto trouble = found ? "" : config::one_line(found.error());
  if (std::exchange(trouble_, trouble) != trouble && !found)
    trouble_log_.write(log::Level::error, trouble + " Until then, the agents stay as they were.");
  if (found && *found != roster_) {
    roster_ = *found;
    on_change_();
  }
  for (const auto& request : requests) request.done(judge(request));
  if (!requests_.empty()) work();
}

LiveRoster::Verdict LiveRoster::judge(const Request& request) const {
  const auto refuse = [](std::string reason, bool lasting = true) {
    return std::unexpected(Refusal{.reason = std::move(reason), .lasting = lasting});
  };
  if (const auto* member = find(request.key)) return member->name;
  if (!trouble_.empty()) return refuse("the gateway cannot use its state directory", false);
  if (is_revoked(roster_, request.key))
    return refuse("its key has been revoked, and no token brings that back; move its agent-*.json away for a new one");
  if (std::ranges::count(roster_.members, request.secret, &Member::used) > 0)
    return refuse("its token has been used by another agent");
  if (std::ranges::count(roster_.members, request.secret, &Member::invitation) > 0)
    return refuse("its token has expired");
  return refuse("its token has been revoked, or replaced by a newer one");
}

}  // namespace towline::tunnel
