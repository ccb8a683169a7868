#include "proxy/cli/supervisor.hpp"

#include <csignal>

#include "config/text.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/cluster/probe.hpp"
#include "proxy/io/network.hpp"

namespace towline::cli {
namespace {

using namespace std::chrono_literals;

constexpr Duration kKnockLimit = 2s;
constexpr Duration kBetweenKnocks = 500ms;
// Parts of a controller start one after another, so a failure is looked at again for a while.
constexpr Duration kBetweenExaminations = 5s;
constexpr int kMostExaminations = 24;

bool api_answers(const Supervision& plan) {
  const auto& host = plan.examination.host;
  const auto& port = plan.examination.ports.front();
  auto addresses = io::resolve(host, kKnockLimit).value_or(std::vector<config::IpAddress>());
  addresses.push_back(plan.bound);
  for (const auto& address : addresses) {
    const auto outcome = cluster::probe({.address = address, .port = port.listen}, host,
                                        cluster::role_of(port.target_port()), cluster::Deadline(kKnockLimit))
                             .outcome;
    if (outcome.stage != http::Outcome::Stage::connecting) return outcome.heard;
  }
  return false;
}

cluster::Report examine(Supervision plan) {
  if (plan.kube) {
    if (auto kubeconfig = kube::load_kubeconfig(*plan.kube)) plan.examination.kubeconfig = std::move(*kubeconfig);
  }
  return cluster::examine(plan.examination);
}

void show(const cluster::Report& report) {
  print(fmt::format("\ntowline doctor {}:\n{}\n", report.address, report.text()));
}

}  // namespace

Supervisor::Supervisor(io::Loop& loop, Supervision plan, std::function<void()> stop, std::optional<int>& code)
    : loop_(loop), plan_(std::move(plan)), stop_(std::move(stop)), code_(code), job_(loop), pause_(loop, [this] {
        step();
      }) {}

Result<void> Supervisor::start() {
  auto child = io::Child::start(loop_, plan_.command, [this](int code) { on_exit(code); });
  if (!child) {
    return problem(fmt::format("cannot run {}: {}", config::quote(plan_.command.front()), child.error()),
                   "Check that it is installed here and in PATH. No shell reads the command.");
  }
  child_ = std::move(*child);
  step();
  return {};
}

// The command may need the relay to clean up, so the relay outlasts it.
bool Supervisor::takes(io::Stop stop) {
  if (code_) {
    over_ = true;
    return false;
  }
  interrupted_ = true;
  if (stop != io::Stop::keyboard) child_->signal(stop == io::Stop::interrupt ? SIGINT : SIGTERM);
  return true;
}

void Supervisor::on_exit(int code) {
  code_ = code;
  if (code == 0 && !interrupted_) {
    step();
    return;
  }
  over_ = true;
  stop_();
}

void Supervisor::step() {
  if (over_ || job_.running()) return;
  code_ ? conclude() : watch();
}

void Supervisor::watch() {
  const auto work = [plan = plan_, first = !shown_]() -> std::optional<cluster::Report> {
    if (!api_answers(plan)) return std::nullopt;
    auto report = examine(plan);
    if (first || report.ok()) show(report);
    return report;
  };
  const auto done = [this](const std::optional<cluster::Report>& report) {
    if (report && (!shown_ || report->ok())) shown_ = report;
    if (code_) {
      step();
    } else if (!shown_ || (!shown_->ok() && ++failures_ < kMostExaminations)) {
      pause_.start(shown_ ? kBetweenExaminations : kBetweenKnocks);
    }
  };
  if (!job_.start(work, done)) pause_.start(kBetweenKnocks);
}

void Supervisor::conclude() {
  const auto work = [plan = plan_, shown = shown_] {
    if (const auto report = examine(plan); !shown || report.checks != shown->checks) show(report);
    return print(plan.success);
  };
  over_ = job_.start(work, [this](Exit /*printed*/) {
    if (plan_.once) stop_();
  });
  if (!over_) pause_.start(kBetweenKnocks);
}

}  // namespace towline::cli
