#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace towline::cluster {

struct Check {
  enum class Status : std::uint8_t { ok, note, failed };
  bool operator==(const Check&) const = default;

  Status status = Status::ok;
  std::string name;
  std::string detail;
  std::string fix;  // lines; those that are indented are commands
};

// What doctor has found. Its text and its JSON are safe for a terminal, whatever the network has sent.
struct Report {
  [[nodiscard]] bool ok() const;
  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string json() const;

  std::string address;
  std::string distribution;
  std::vector<Check> checks;
  std::vector<std::string> not_checked;
};

}  // namespace towline::cluster
