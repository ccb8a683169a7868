#include "proxy/cluster/recipe.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "config/ip.hpp"
#include "config/text.hpp"

namespace towline::cluster {
namespace {

bool same_host(const std::string& a, const std::string& b) {
  const auto address = config::IpAddress::parse(a);
  return address ? address == config::IpAddress::parse(b) : config::lower(a) == config::lower(b);
}

}  // namespace

Written Written::parse(std::string_view text) {
  text = config::trim(text);
  // A colon inside brackets or ${...} separates nothing.
  std::vector<std::size_t> colons;
  int depth = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '[' || text[i] == '{') ++depth;
    if (text[i] == ']' || text[i] == '}') --depth;
    if (text[i] == ':' && depth == 0) colons.push_back(i);
  }
  const bool has_port = colons.size() == 1;
  auto host = has_port ? text.substr(0, colons.front()) : text;
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return {.host = std::string(host), .port = std::string(has_port ? text.substr(colons.front() + 1) : "")};
}

std::string Written::text() const {
  if (port.empty()) return host;
  return host.contains(':') ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

bool Recipe::lists(const Path& path, const std::string& value) const {
  return std::ranges::any_of(at(path).items(), [&](const yaml::Node* item) { return same_host(item->text, value); });
}

void Recipe::set(const Path& path, const std::string& value) {
  const auto& old = at(path).text;
  if (old == value) return;
  edits.push_back({.kind = Edit::Kind::set, .document = document, .path = path, .value = value});
  result.changes.push_back(edits.back().text() + (old.empty() ? "" : fmt::format(" (was {})", config::quote(old))));
  if (std::ranges::count(old, '$') > std::ranges::count(value, '$')) {
    warn(fmt::format("the variable in {} is replaced by the address", config::quote(old)),
         "To keep it, leave the file as it was and set the variable.");
  }
}

void Recipe::add(const Path& path, const std::string& value, Edit::Kind where) {
  if (lists(path, value)) return;
  edits.push_back({.kind = where, .document = document, .path = path, .value = value});
  result.changes.push_back(edits.back().text());
}

void Recipe::move_address(const Path& path, const std::string& port, const Path& names) {
  const auto& host = request.address.host;
  const auto old = Written::parse(at(path).text).host;
  set(path, Written{.host = host, .port = port}.text());
  add(names, host);
  if (!old.empty() && !old.contains('$') && !same_host(old, host) && !lists(names, old)) {
    warn(fmt::format("a new certificate may no longer name {}", config::quote(old)),
         fmt::format("If anything still dials that, add it to {}.", std::get<std::string>(names.back())));
  }
}

void Recipe::warn(const std::string& what, std::string fix) {
  result.warnings.push_back({.what = located(request.file, what), .fix = std::move(fix)});
}

std::unexpected<Refusal> Recipe::refuse(const std::string& what, std::string fix, bool by_hand) const {
  return std::unexpected(
      Refusal{.problem = {.what = located(request.file, what), .fix = std::move(fix)}, .by_hand = by_hand});
}

}  // namespace towline::cluster
