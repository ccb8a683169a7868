#include "proxy/admin/drain.hpp"

#include <algorithm>

#include "proxy/base/text.hpp"
#include "proxy/target/label.hpp"

namespace towline::admin {
namespace {

bool is_named(const std::string& label, const std::string& wanted) {
  const auto whole = lower(label);
  const auto host = target::Label(whole).name;
  return wanted == whole || wanted == host || "[" + wanted + "]" == host;
}

std::size_t count_streams_of(const relay::Relay& relay, const std::set<std::string>& labels) {
  const auto leads_there = [&](const target::Candidate* chosen) {
    return chosen != nullptr && labels.contains(chosen->target->label());
  };
  return static_cast<std::size_t>(std::ranges::count_if(relay.streams().open(), leads_there,
                                                        [](const auto& entry) { return entry.second.chosen(); }) +
                                  std::ranges::count_if(relay.flows().listed(), leads_there,
                                                        [](const auto& entry) { return &entry.second->chosen(); }));
}

// The ports that lead to one of `labels`, and to no target that takes streams.
std::vector<std::string> ports_left_without(const relay::Relay& relay, const std::set<std::string>& labels) {
  std::vector<std::string> ports;
  for (const auto& port : relay.table().ports()) {
    const auto& targets = port->balancer().targets();
    if (std::ranges::all_of(targets, &target::Target::draining) &&
        std::ranges::any_of(targets, [&](const auto* each) { return labels.contains(each->label()); }))
      ports.push_back(port->map().text() + (port->route().sni.empty() ? "" : " for " + port->route().sni.front()));
  }
  return ports;
}

}  // namespace

Result<Done> drain_target(const relay::Relay& relay, const std::string& wanted, bool undo) {
  std::vector<std::string> all;
  std::set<std::string> named;
  for (const auto& port : relay.table().ports()) {
    for (const auto* target : port->balancer().targets()) {
      if (std::ranges::count(all, target->label()) == 0) all.push_back(target->label());
      if (is_named(target->label(), lower(trim(wanted)))) named.insert(target->label());
    }
  }
  if (named.empty())
    return problem(fmt::format("there is no target {}", quote(wanted)), fmt::format("The targets are {}.", join(all)));
  const auto listed = join(std::vector(named.begin(), named.end()));
  Done done;
  if (undo) {
    const auto count = std::erase_if(relay.draining(), [&](const auto& label) { return named.contains(label); });
    done.text = fmt::format(fmt::runtime(count > 0 ? "{}: takes new streams again" : "{}: was not draining"), listed);
  } else {
    relay.draining().insert(named.begin(), named.end());
    const auto left = count_streams_of(relay, named);
    done.text = fmt::format("{}: draining, with {} {} left", listed, left, left == 1 ? "stream" : "streams");
    if (const auto ports = ports_left_without(relay, named); !ports.empty()) {
      done.warning = {.what = fmt::format("no target is left for port {}, so new clients are held{}", join(ports),
                                          join(ports).contains('/') ? ", or for UDP dropped" : ""),
                      .fix = fmt::format("To let them through: towline drain {} --undo", shell_word(trim(wanted)))};
    }
  }
  log::info("{}", done.text);
  if (done.warning) log::write(log::Level::warning, one_line(*done.warning));
  return done;
}

}  // namespace towline::admin
