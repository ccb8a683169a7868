#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "proxy/cluster/ports.hpp"

namespace towline::cluster {

// The uses' names, as --for and the JSON spell them.
std::vector<std::string> use_names();
Result<Use> parse_use(std::string_view text);

struct Check {
  enum class Status : std::uint8_t {
    ok,
    note,
    unchecked,  // a note that leaves it open whether the uses work
    failed,
  };
  bool operator==(const Check&) const = default;

  Status status = Status::ok;
  std::string name;
  std::string detail;
  std::string fix;  // lines; those that are indented are commands
  Uses affects;     // the uses that break if the check fails; empty means any
};

// What a check is about. It makes the check, for each way in which that can turn out.
class Subject {
 public:
  explicit Subject(std::string name, Uses affects = {}) : name_(std::move(name)), affects_(std::move(affects)) {}

  [[nodiscard]] Check check(Check::Status status, std::string detail, std::string fix = "") const {
    return {.status = status, .name = name_, .detail = std::move(detail), .fix = std::move(fix), .affects = affects_};
  }
  [[nodiscard]] Check ok(std::string detail) const { return check(Check::Status::ok, std::move(detail)); }
  [[nodiscard]] Check note(std::string detail) const { return check(Check::Status::note, std::move(detail)); }
  [[nodiscard]] Check failed(std::string detail, std::string fix) const {
    return check(Check::Status::failed, std::move(detail), std::move(fix));
  }

 private:
  std::string name_;
  Uses affects_;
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
