#include "proxy/cluster/doctor/report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "proxy/base/json.hpp"
#include "proxy/base/text.hpp"

namespace towline::cluster {
namespace {

using Verdict = UseState::Verdict;

constexpr std::array kUseNames{"kubectl", "join", "logs", "juju", "talosctl", "pods", "add-k8s"};
constexpr std::array kUseTitles{"kubectl",  "joining nodes", "logs and exec", "juju",
                                "talosctl", "pod to pod",    "juju add-k8s"};
constexpr std::array kVerdictNames{"works", "fails", "not checked", "not possible"};

template <class Names, class Enum>
std::string name_in(const Names& names, Enum value) {
  return names.at(static_cast<std::size_t>(value));
}

UseState unseen(Use use) {
  return {.verdict = Verdict::not_checked,
          .detail = use == Use::pods ? "that needs --kubeconfig, and two nodes" : "no port of it answers"};
}

std::vector<std::string> fix_lines(const Check& check) {
  std::vector<std::string> lines;
  for (const auto line : std::views::split(check.fix, '\n')) lines.push_back(printable({line.begin(), line.end()}));
  return lines;
}

}  // namespace

std::vector<std::string> use_names() {
  return {kUseNames.begin(), kUseNames.end()};
}

Result<Use> parse_use(std::string_view text) {
  const auto names = use_names();
  const auto found = std::ranges::find(names, lower(trim(text)));
  if (found != names.end()) return static_cast<Use>(found - names.begin());
  return problem(fmt::format("{} is not known", quote(text)),
                 fmt::format("{}Choose from {}.", suggestion(text, names), join(names)));
}

void Report::conclude(const Uses& wanted) {
  std::map<Use, std::vector<std::string>> causes;
  for (auto& check : checks) {
    if (check.status != Check::Status::failed) continue;
    bool matters = check.affects.empty();
    for (const auto use : check.affects) {
      auto& state = uses[use];
      if (state.verdict == Verdict::not_possible) continue;
      matters = matters || wanted.empty() || wanted.contains(use);
      auto& names = causes[use];
      if (names.empty() || names.back() != check.name) names.push_back(check.name);
      state = {.verdict = Verdict::fails, .detail = "see " + join(names)};
    }
    if (!matters) check = Subject(check.name, check.affects).note(check.detail);
  }
  for (const auto use : wanted) {
    const auto state = uses.contains(use) ? uses.at(use) : unseen(use);
    if (state.verdict == Verdict::works || state.verdict == Verdict::fails) continue;
    const Subject flag("--for " + name_in(kUseNames, use), {use});
    checks.push_back(flag.failed(fmt::format("{}: {}", name_in(kVerdictNames, state.verdict), state.detail), ""));
  }
}

bool Report::ok() const {
  return std::ranges::count(checks, Check::Status::failed, &Check::status) == 0;
}

std::string Report::text() const {
  static constexpr std::array kLabels{"ok", "note", "note", "FAIL"};
  std::string out;
  for (const auto& check : checks) {
    out += fmt::format("{:<5} {}: {}\n", name_in(kLabels, check.status), check.name, printable(check.detail));
    for (const auto& line : fix_lines(check)) out += fmt::format("        {}\n", line);
  }
  out += "\n";
  std::vector<std::string> failed_uses;
  for (const auto& [use, state] : uses) {
    out += fmt::format("{:<14} {}{}{}\n", name_in(kUseTitles, use), name_in(kVerdictNames, state.verdict),
                       state.detail.empty() ? "" : ": ", printable(state.detail));
    if (state.verdict == Verdict::fails) failed_uses.push_back(name_in(kUseTitles, use));
  }
  if (!uses.empty()) out += "\n";
  const auto failures = std::ranges::count(checks, Check::Status::failed, &Check::status);
  const auto failing = join(failed_uses);
  if (failures == 0) {
    return fmt::format("{}{} works from here{}. Not checked: {}.\n", out, address,
                       failing.empty() ? "" : ", except for " + failing, join(not_checked, "; "));
  }
  out += fmt::format("{} {} failed for {}.\n", failures, failures == 1 ? "check" : "checks", address);
  const auto kubectl = uses.find(Use::kubectl);
  if (kubectl == uses.end() || kubectl->second.verdict != Verdict::works || failing.empty()) return out;
  return fmt::format(
      "{}kubectl works{}: the failures matter only for {}.\nIf you need no more than kubectl, give --for kubectl.\n",
      out, kubectl->second.detail.empty() ? " as it is" : " without a change to the cluster", failing);
}

std::string Report::json() const {
  static constexpr std::array kStatuses{"ok", "note", "note", "failed"};
  auto list = Json::array();
  for (const auto& check : checks) {
    auto affects = Json::array();
    for (const auto use : check.affects) affects.push_back(name_in(kUseNames, use));
    list.push_back({{"name", check.name},
                    {"status", name_in(kStatuses, check.status)},
                    {"affects", affects},
                    {"detail", printable(check.detail)},
                    {"fix", join(fix_lines(check), "\n")}});
  }
  auto states = Json::object();
  for (const auto& [use, state] : uses) {
    states[name_in(kUseNames, use)] = {{"verdict", name_in(kVerdictNames, state.verdict)},
                                       {"detail", printable(state.detail)}};
  }
  const Json whole{{"address", address}, {"ok", ok()},     {"distribution", distribution},
                   {"checks", list},     {"uses", states}, {"not_checked", not_checked}};
  return json_text(whole, 2) + "\n";
}

}  // namespace towline::cluster
