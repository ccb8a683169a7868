#include "proxy/server/tunnel_manager.hpp"

#include <algorithm>

#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"

namespace towline::tunnel {
namespace {

constexpr std::size_t kLeastVisitors = 4;
constexpr std::size_t kMostVisitors = 256;
constexpr std::size_t kForLinks = 256;
constexpr std::size_t kPipesForCopies = 8;

std::size_t visitors_for(std::size_t free) {
  return std::clamp(free / 8, kLeastVisitors, kMostVisitors);
}

std::size_t pipes_for(std::size_t free, const config::Config& config) {
  return config.splice && io::Pipe::available() ? std::min(free / 64, kPipesForCopies) : 0;
}

}  // namespace

Tunnels::Tunnels(io::Loop& loop, const config::Config& config, std::filesystem::path directory)
    : loop_(loop),
      config_(config),
      directory_(std::move(directory)),
      pipes_(loop, 0),
      pool_(config.resume_memory, &pipes_),
      refusal_log_(loop) {}

Result<std::unique_ptr<Tunnels>> Tunnels::prepare(io::Loop& loop, const config::Config& config,
                                                  const std::filesystem::path& directory,
                                                  std::vector<Pairing> pairings) {
  std::unique_ptr<Tunnels> self(new Tunnels(loop, config, directory));
  for (auto& pairing : pairings) {
    auto identity = tls::Identity::load(pairing.enrolment.private_key);
    if (!identity) return std::unexpected(identity.error());
    const auto written = pairing.changed ? write_enrolment(directory, pairing.enrolment) : Result<void>();
    if (!written) return std::unexpected(written.error());
    self->pairings_.emplace_back(std::move(pairing), std::move(*identity));
  }
  if (!config.gateway) return self;
  auto roster = open_roster(directory);
  if (!roster) return std::unexpected(roster.error());
  auto identity = tls::Identity::load(roster->private_key);
  if (!identity) return std::unexpected(identity.error());
  self->gateway_ =
      std::make_unique<Gateway>(loop, self->pool_, config, directory, std::move(*roster), std::move(*identity));
  return self;
}

std::size_t Tunnels::descriptors(std::size_t free) const {
  if (!config_.has_tunnel()) return 0;
  return (gateway_ ? visitors_for(free) : 0) + std::min(free / 4, kForLinks) + (2 * pipes_for(free, config_));
}

Result<void> Tunnels::listen(std::size_t free_descriptors) {
  pipes_.set_most(pipes_for(free_descriptors, config_));
  if (!gateway_) return {};
  const auto bound = gateway_->listen(visitors_for(free_descriptors));
  if (!bound) return std::unexpected(bound.error());
  const auto enrolled =
      std::ranges::count_if(gateway_->members(), [](const Member& member) { return member.key.has_value(); });
  log::info("agents connect to {}; {} enrolled in {}", config::list_text(*bound), enrolled,
            config::path_text(directory_));
  return {};
}

void Tunnels::start(route::Relay& relay, const std::function<void(const Problem&)>& on_hopeless) {
  for (const auto& entry : pairings_) {
    agents_.emplace_back(loop_, pool_, Agent::Setting{.config = config_, .relay = relay, .directory = directory_},
                         entry.first, entry.second, [this, &entry, on_hopeless](const Problem& refusal) {
                           on_refused(entry.first, refusal, on_hopeless);
                         });
  }
}

void Tunnels::follow(const config::Config& config) {
  if (gateway_) gateway_->follow(config);
}

std::vector<PeerState> Tunnels::states() const {
  auto all = gateway_ ? gateway_->states() : std::vector<PeerState>();
  for (const auto& agent : agents_) all.push_back(agent.state());
  return all;
}

void Tunnels::on_refused(const Pairing& pairing, const Problem& refusal,
                         const std::function<void(const Problem&)>& on_hopeless) {
  if (gateway_ || !on_hopeless || !std::ranges::all_of(agents_, &Agent::hopeless)) {
    refusal_log_.write(log::Level::error, config::one_line(refusal));
    return;
  }
  // A key that was made for this very attempt would only make a later start without a token complain.
  std::error_code ignored;
  if (pairing.created) std::filesystem::remove(directory_ / pairing.enrolment.file_name(), ignored);
  on_hopeless(refusal);
}

std::size_t Tunnels::streams() const {
  auto count = gateway_ ? gateway_->streams() : 0;
  for (const auto& agent : agents_) count += agent.streams();
  return count;
}

void Tunnels::close() {
  for (auto& agent : agents_) agent.say_goodbye({.cause = Goodbye::stopping, .reason = "the agent has stopped"});
  agents_.clear();
  if (gateway_) gateway_->close();
}

}  // namespace towline::tunnel
