#include "proxy/cluster/report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "config/text.hpp"
#include "proxy/kube/json.hpp"

namespace towline::cluster {
namespace {

std::vector<std::string> fix_lines(const Check& check) {
  std::vector<std::string> lines;
  for (const auto line : std::views::split(check.fix, '\n'))
    lines.push_back(config::printable({line.begin(), line.end()}));
  return lines;
}

}  // namespace

bool Report::ok() const {
  return std::ranges::count(checks, Check::Status::failed, &Check::status) == 0;
}

std::string Report::text() const {
  static constexpr std::array kLabels{"ok", "note", "FAIL"};
  std::string out;
  for (const auto& check : checks) {
    out += fmt::format("{:<5} {}: {}\n", kLabels.at(static_cast<std::size_t>(check.status)), check.name,
                       config::printable(check.detail));
    for (const auto& line : fix_lines(check)) out += fmt::format("        {}\n", line);
  }
  const auto failures = std::ranges::count(checks, Check::Status::failed, &Check::status);
  if (failures > 0)
    return fmt::format("{}\n{} {} failed for {}.\n", out, failures, failures == 1 ? "check" : "checks", address);
  return fmt::format("{}\n{} works from here. Not checked: {}.\n", out, address, config::join(not_checked, "; "));
}

std::string Report::json() const {
  static constexpr std::array kStatuses{"ok", "note", "failed"};
  auto list = kube::Json::array();
  for (const auto& check : checks) {
    list.push_back({{"name", check.name},
                    {"status", kStatuses.at(static_cast<std::size_t>(check.status))},
                    {"detail", config::printable(check.detail)},
                    {"fix", config::join(fix_lines(check), "\n")}});
  }
  const kube::Json whole{{"address", address},
                         {"ok", ok()},
                         {"distribution", distribution},
                         {"checks", list},
                         {"not_checked", not_checked}};
  return kube::json_text(whole, 2) + "\n";
}

}  // namespace towline::cluster
