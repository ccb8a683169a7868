#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "proxy/base/problem.hpp"

namespace towline::cluster {

// What a controller can be used for. Doctor gives a verdict for each use.
enum class Use : std::uint8_t { kubectl, join, logs, juju, talosctl, pods };
using Uses = std::set<Use>;

// Parses a use's name, as --for and the JSON spell it.
Result<Use> parse_use(std::string_view text);

// Every use that goes through the Kubernetes API.
inline Uses kubernetes_uses() {
  return {Use::kubectl, Use::join, Use::logs};
}

struct Check {
  enum class Status : std::uint8_t { ok, note, failed };
  bool operator==(const Check&) const = default;

  Status status = Status::ok;
  std::string name;
  std::string detail;
  std::string fix;  // lines; those that are indented are commands
  Uses affects;     // the uses that break if the check fails; empty means any
};

struct UseState {
  enum class Verdict : std::uint8_t { works, fails, not_checked, not_possible };

  Verdict verdict = Verdict::works;
  std::string detail;
};

// What doctor has found. Its text and its JSON are safe for a terminal, whatever the network has sent.
struct Report {
  // Marks the uses that failed checks affect. A failure that affects no use that is both `wanted` and possible becomes
  // a note. An empty `wanted` means all uses.
  void conclude(const Uses& wanted);

  [[nodiscard]] bool ok() const;
  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string json() const;

  std::string address;
  std::string distribution;
  std::vector<Check> checks;
  std::map<Use, UseState> uses;
  std::vector<std::string> not_checked;
};

}  // namespace towline::cluster
