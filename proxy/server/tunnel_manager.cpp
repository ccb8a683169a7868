#include "proxy/server/tunnel_manager.hpp"

#include <algorithm>

#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"

namespace towline::server {
namespace {

constexpr std::size_t kMinPendingLinks = 4;
constexpr std::size_t kMaxPendingLinks = 256;
constexpr std::size_t kForLinks = 256;
constexpr std::size_t kPipesForReplay = 8;

std::size_t pending_links_for(std::size_t free) {
  return std::clamp(free / 8, kMinPendingLinks, kMaxPendingLinks);
}

std::size_t pipes_for(std::size_t free, const config::Config& config) {
  return config.splice && net::Pipe::available() ? std::min(free / 64, kPipesForReplay) : 0;
}

}  // namespace

TunnelManager::TunnelManager(event::Loop& loop, std::shared_ptr<const config::Config> config,
                             std::filesystem::path directory)
    : loop_(loop),
      config_(std::move(config)),
      directory_(std::move(directory)),
      pipes_(loop, 0),
      pool_(config_->resume_memory, &pipes_),
      refusal_log_(loop) {}

Result<std::unique_ptr<TunnelManager>> TunnelManager::prepare(event::Loop& loop,
                                                              const std::shared_ptr<const config::Config>& config,
                                                              const std::filesystem::path& directory,
                                                              std::vector<tunnel::GatewayBinding> bindings) {
  std::unique_ptr<TunnelManager> self(new TunnelManager(loop, config, directory));
  for (auto& binding : bindings) {
    auto identity = tls::Identity::load(binding.enrolment.private_key);
    if (!identity) return std::unexpected(identity.error());
    const auto written = binding.changed ? tunnel::write_enrolment(directory, binding.enrolment) : Result<void>();
    if (!written) return std::unexpected(written.error());
    self->bindings_.emplace_back(std::move(binding), std::move(*identity));
  }
  if (!config->gateway) return self;
  auto registry = tunnel::open_registry(directory);
  if (!registry) return std::unexpected(registry.error());
  auto identity = tls::Identity::load(registry->private_key);
  if (!identity) return std::unexpected(identity.error());
  self->gateway_ = std::make_unique<tunnel::Gateway>(loop, self->pool_, config, directory, std::move(*registry),
                                                     std::move(*identity));
  return self;
}

Result<upgrade::Successor::Keys> TunnelManager::check(const config::Config& config,
                                                      const std::filesystem::path& directory,
                                                      const std::vector<tunnel::GatewayBinding>& bindings) {
  bool writes = std::ranges::any_of(bindings, &tunnel::GatewayBinding::changed);
  upgrade::Successor::Keys keys;
  for (const auto& binding : bindings) {
    auto& own = keys[binding.enrolment.file_name()] = binding.enrolment.previous_keys;
    own.push_back(binding.enrolment.private_key);
  }
  if (config.gateway) {
    const auto registry = tunnel::read_registry(directory);
    if (!registry) return std::unexpected(registry.error());
    const auto& present = *registry;
    auto& own = keys[path_text(tunnel::registry_path({}))];
    if (present) own.push_back(present->private_key);
    writes = writes || !present;
  }
  for (auto& [file, own] : keys) {
    for (auto& key : own) {
      const auto identity = tls::Identity::load(key);
      if (!identity) return std::unexpected(identity.error());
      key = tls::to_hex(tls::view(identity->fingerprint()));  // the private key must not leave this function
    }
  }
  std::error_code ignored;
  const bool existed = std::filesystem::exists(std::filesystem::symlink_status(directory, ignored));
  const auto writable = writes ? tunnel::check_writable(directory) : Result<void>();
  if (writes && !existed) std::filesystem::remove(directory, ignored);
  if (!writable) return std::unexpected(writable.error());
  return keys;
}

Result<void> TunnelManager::check_keys_stay(const upgrade::Successor::Keys& next) const {
  std::map<std::string, tls::Digest> in_use;
  if (gateway_) in_use[path_text(tunnel::registry_path({}))] = gateway_->key();
  for (const auto& agent : agents_) in_use[agent.state_file()] = agent.key();
  for (const auto& [file, key] : in_use) {
    const auto found = next.find(file);
    if (found == next.end() || std::ranges::count(found->second, tls::to_hex(tls::view(key))) > 0) continue;
    return problem(fmt::format("the key in use is no longer in {}, so the tunnel would break",
                               path_text(directory_ / to_path(file))),
                   "Restore that file. Without it, restart towline, and join with new tokens.");
  }
  return {};
}

std::size_t TunnelManager::descriptors(std::size_t free) const {
  if (!config_->has_tunnel()) return 0;
  return (gateway_ ? pending_links_for(free) : 0) + std::min(free / 4, kForLinks) + (2 * pipes_for(free, *config_));
}

Result<void> TunnelManager::listen(route::ListenerRegistry& listeners, std::size_t free_descriptors) {
  pipes_.set_max(pipes_for(free_descriptors, *config_));
  if (!gateway_) return {};
  const auto bound = gateway_->listen(listeners, pending_links_for(free_descriptors));
  if (!bound) return std::unexpected(bound.error());
  const auto enrolled = std::ranges::count_if(gateway_->members(),
                                              [](const tunnel::AgentRecord& member) { return member.key.has_value(); });
  log::info("agents connect to {}; {} enrolled in {}", *bound, enrolled, path_text(directory_));
  return {};
}

void TunnelManager::start(relay::Relay& relay, const std::string& version,
                          const std::function<void(const Problem&)>& on_fatal) {
  for (const auto& entry : bindings_) {
    agents_.emplace_back(
        loop_, pool_,
        tunnel::Agent::Options{.config = *config_, .relay = relay, .directory = directory_, .version = version},
        entry.first, entry.second,
        [this, &entry, on_fatal](const Problem& refusal) { on_refused(entry.first, refusal, on_fatal); });
  }
}

void TunnelManager::reconfigure(const std::shared_ptr<const config::Config>& config) {
  if (gateway_) gateway_->reconfigure(config);
}

std::vector<tunnel::PeerState> TunnelManager::states() const {
  auto all = gateway_ ? gateway_->states() : std::vector<tunnel::PeerState>();
  for (const auto& agent : agents_) all.push_back(agent.state());
  return all;
}

void TunnelManager::on_refused(const tunnel::GatewayBinding& binding, const Problem& refusal,
                               const std::function<void(const Problem&)>& on_fatal) {
  if (gateway_ || !on_fatal || !std::ranges::all_of(agents_, &tunnel::Agent::fatal)) {
    refusal_log_.write(log::Level::error, one_line(refusal));
    return;
  }
  // Delete an enrolment that was created for the refused token. A later start without a token would try it and fail.
  std::error_code ignored;
  if (binding.created) std::filesystem::remove(directory_ / binding.enrolment.file_name(), ignored);
  on_fatal(refusal);
}

std::size_t TunnelManager::streams() const {
  auto count = gateway_ ? gateway_->streams() : 0;
  for (const auto& agent : agents_) count += agent.streams();
  return count;
}

void TunnelManager::announce_upgrade() {
  if (gateway_) gateway_->announce_upgrade();
  for (auto& agent : agents_) agent.announce_upgrade();
}

void TunnelManager::close() {
  for (auto& agent : agents_)
    agent.say_goodbye({.cause = tunnel::Goodbye::stopping, .reason = "the agent has stopped"});
  agents_.clear();
  if (gateway_) gateway_->close();
}

}  // namespace towline::server
