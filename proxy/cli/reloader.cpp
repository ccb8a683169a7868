#include "proxy/cli/reloader.hpp"

#include <algorithm>

#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"
#include "proxy/service/install_plan.hpp"

namespace towline::cli {
namespace {

constexpr std::chrono::milliseconds kNamePoll{2};

// What agents have told their gateways at login.
std::vector<std::string> agents_terms(const config::Config& config) {
  std::vector<std::string> terms;
  for (const auto& route : config.routes) {
    if (!route.agent) continue;
    std::set<std::string> words{fmt::format("encrypt {}", static_cast<int>(route.encrypt))};
    for (const auto& file : route.agent->token_files) words.insert("file " + file.text);
    for (const auto& map : route.ports) words.insert(std::to_string(map.listen));
    terms.push_back(join(std::vector(words.begin(), words.end())));
  }
  return terms;
}

Result<void> check_reloadable(const config::Config& old, const config::Config& fresh, const std::string& file) {
  for (const auto& [same, what] :
       {std::pair{old.splice == fresh.splice, "`splice`"}, std::pair{old.metrics == fresh.metrics, "`metrics`"},
        std::pair{old.tuning.congestion == fresh.tuning.congestion, "`congestion`"},
        std::pair{old.tuning.busy_poll == fresh.tuning.busy_poll, "`busy_poll`"},
        std::pair{old.resume_window == fresh.resume_window, "`resume_window`"},
        std::pair{old.resume_memory == fresh.resume_memory, "`resume_memory`"},
        std::pair{old.gateway == fresh.gateway, "[gateway]"},
        std::pair{agents_terms(old) == agents_terms(fresh), "an [[agent]]'s token, ports or `encrypt`"}}) {
    if (!same)
      return problem(fmt::format("{}: a reload cannot change {}", file, what), "Undo that, or restart towline.");
  }
  return {};
}

struct Loaded {
  config::Config config;
  kube::Kubeconfig kubeconfig;
  std::optional<std::string> original;  // if the file is a service's copy
};

using Reading = Result<Loaded>;

Reading read_again(const Invocation& invocation) {
  if (invocation.file.empty())
    return problem("this towline was started with flags, so it has no file to reload",
                   "Put its routes in a file, and start it with `towline run FILE`.");
  auto config = load_config(invocation);
  auto kubeconfig = config ? kubeconfig_for(*config) : std::unexpected(config.error());
  if (!kubeconfig) return std::unexpected(kubeconfig.error());
  return Loaded{.config = std::move(*config),
                .kubeconfig = std::move(*kubeconfig),
                .original = service::original_of_snapshot(invocation.file)};
}

}  // namespace

Reloader::Reloader(route::SharedState& shared, const Invocation& invocation, const config::Config& first, Adopt adopt)
    : shared_(shared),
      invocation_(invocation),
      first_(first),
      adopt_(std::move(adopt)),
      reader_(shared.loop),
      timer_(shared.loop, [this] { settle(); }) {
  std::error_code ignored;
  if (!invocation.file.empty()) file_ = path_text(std::filesystem::absolute(to_path(invocation.file), ignored));
}

void Reloader::request(Done done) {
  waiting_.push_back(std::move(done));
  if (served_.empty()) read();
}

void Reloader::read() {
  served_ = std::exchange(waiting_, {});
  const auto done = [this](Reading reading) {
    const auto possible =
        reading ? check_reloadable(first_, reading->config, invocation_.file) : std::unexpected(reading.error());
    if (!possible) {
      finish(possible);
      return;
    }
    table_ = std::make_unique<route::RouteTable>(shared_, std::move(reading->config), reading->kubeconfig);
    original_ = reading->original;
    deadline_ = shared_.loop.now() + route::kResolveTimeout;
    settle();
  };
  if (!reader_.start([invocation = invocation_] { return read_again(invocation); }, done))
    finish(problem("there is no thread to read the file", "Raise this process's limits."));
}

void Reloader::settle() {
  if (table_->resolving() && shared_.loop.now() < deadline_) {
    timer_.start(kNamePoll);
    return;
  }
  const auto sound = table_->check();
  auto remarks = table_->unresolved();
  finish(sound ? adopt_(table_) : sound, std::move(remarks));
}

void Reloader::finish(const Result<void>& result, std::vector<std::string> remarks) {
  table_.reset();
  if (original_) {
    remarks.insert(
        remarks.begin(),
        fmt::format("that is a copy, so a change to {} counts only after `towline service install`", *original_));
  }
  remarks.insert(remarks.begin(), "reloaded " + file_);
  Result<std::string> outcome = join(remarks, "; ");
  ++(result ? successes_ : failures_);
  error_ = result ? "" : result.error().what;
  if (result) {
    log::info("{}", *outcome);
  } else {
    log::at(log::Level::error, "the reload has changed nothing: {}", one_line(result.error()));
    outcome = problem(result.error().what, result.error().fix + "\nNothing was changed.");
  }
  for (const auto& done : std::exchange(served_, {})) done(outcome);
  if (!waiting_.empty()) read();
}

}  // namespace towline::cli
