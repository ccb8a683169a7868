#include "proxy/server/reloader.hpp"

#include "config/reload_check.hpp"
#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"
#include "proxy/os/exec.hpp"
#include "proxy/service/install_plan.hpp"

namespace towline::server {
namespace {

Result<void> check_reloadable(const config::Config& running, const config::Config& fresh, const std::string& file) {
  const auto what = config::change_needing_restart(running, fresh);
  if (what)
    return problem(
        fmt::format("{}: a reload cannot change {}", file, *what),
        os::can_exec_in_place() ? "Undo that, or apply it with `towline upgrade`." : "Undo that, or restart towline.");
  return {};
}

struct Reading {
  Result<LoadedConfig> loaded;
  std::optional<std::string> original;  // the original's path, if the file is a service's copy
};

Reading read_again(const std::string& file, const LoadConfig& load) {
  if (!file.empty()) return {.loaded = load(), .original = service::original_of_snapshot(file)};
  return {.loaded = problem("this towline was started with flags, so it has no file to reload",
                            "Put its routes in a file, and start it with `towline run FILE`."),
          .original = std::nullopt};
}

}  // namespace

Reloader::Reloader(route::SharedState& shared, std::shared_ptr<const config::Config> first, std::string file,
                   LoadConfig load, Adopt on_adopt)
    : shared_(shared),
      first_(std::move(first)),
      given_file_(std::move(file)),
      load_(std::move(load)),
      adopt_(std::move(on_adopt)),
      reader_(shared.loop) {
  std::error_code ignored;
  if (!given_file_.empty()) file_ = path_text(std::filesystem::absolute(to_path(given_file_), ignored));
}

void Reloader::request(Done done) {
  waiting_.push_back(std::move(done));
  if (served_.empty()) read();
}

void Reloader::read() {
  served_ = std::exchange(waiting_, {});
  const auto done = [this](Reading reading) {
    const auto& loaded = reading.loaded;
    const auto possible =
        loaded ? check_reloadable(*first_, *loaded->config, given_file_) : std::unexpected(loaded.error());
    if (!possible) {
      finish(possible);
      return;
    }
    table_ = std::make_unique<route::RouteTable>(shared_, loaded->config, loaded->kubeconfig);
    original_ = std::move(reading.original);
    table_->call_when_resolved([this] { adopt(); });
  };
  if (!reader_.start([file = given_file_, load = load_] { return read_again(file, load); }, done))
    finish(problem("there is no thread to read the file", "Raise this process's limits."));
}

void Reloader::adopt() {
  const auto sound = table_->check();
  auto remarks = table_->unresolved();
  const auto reset = sound ? adopt_(table_) : std::unexpected(sound.error());
  if (reset.value_or(0) > 0)
    remarks.push_back(
        fmt::format("reset {} {} that `allow` no longer admits", *reset, *reset == 1 ? "stream" : "streams"));
  finish(reset ? Result<void>() : std::unexpected(reset.error()), std::move(remarks));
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

}  // namespace towline::server
