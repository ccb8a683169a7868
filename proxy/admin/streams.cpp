#include "proxy/admin/streams.hpp"

#include <array>
#include <ranges>

#include "proxy/admin/status.hpp"
#include "proxy/base/text.hpp"

namespace towline::admin {
namespace {

constexpr std::size_t kPageSize = 50;
constexpr std::size_t kMaxIdsListed = 20;

// The fields that a stream and a flow have alike.
struct Listed {
  route::StreamId id;
  const Endpoint& peer;
  const config::PortMap& map;
  const target::Candidate* chosen;
  const char* state;
  Duration started_at;
  Duration active_at;
  route::Traffic traffic;
};

Listed listed(const stream::Stream& stream) {
  static constexpr std::array kStates{"held", "connecting", "open", "stalled", "half-closed", "resetting"};
  return {.id = stream.id(),
          .peer = stream.client_address(),
          .map = stream.port().map(),
          .chosen = stream.chosen(),
          .state = kStates.at(static_cast<std::size_t>(stream.state())),
          .started_at = stream.accepted_at(),
          .active_at = stream.last_progress(),
          .traffic = stream.traffic()};
}

Listed listed(const udp::Flow* listed_flow) {
  const auto& flow = *listed_flow;
  return {.id = flow.info().id,
          .peer = flow.info().client.peer,
          .map = flow.port().map(),
          .chosen = &flow.chosen(),
          .state = "open",
          .started_at = flow.started_at(),
          .active_at = flow.active_at(),
          .traffic = flow.traffic()};
}

Json listed_json(const Listed& each, Duration now) {
  const auto seconds_since = [now](Duration time) { return std::chrono::duration<double>(now - time).count(); };
  return {{"id", each.id},
          {"peer", each.peer.text()},
          {"port", each.map.listen},
          {"protocol", each.map.is_udp() ? "udp" : "tcp"},
          {"target", each.chosen == nullptr ? "" : each.chosen->text()},
          {"state", each.state},
          {"age_seconds", seconds_since(each.started_at)},
          {"idle_seconds", seconds_since(each.active_at)},
          {"bytes", traffic_json(each.traffic)},
          {"spliced", each.traffic.spliced > 0}};
}

}  // namespace

Json streams_page(const relay::Relay& relay, route::StreamId before) {
  std::map<route::StreamId, Listed, std::greater<>> newest;
  const auto add = [&](const auto& all) {
    auto next = all.lower_bound(before);
    for (std::size_t count = 0; next != all.begin() && count < kPageSize; ++count) {
      --next;
      newest.emplace(next->first, listed(next->second));
    }
  };
  add(relay.streams().open());
  add(relay.flows().listed());
  auto page = Json::array();
  for (const auto& each : newest | std::views::values | std::views::take(kPageSize))
    page.push_back(listed_json(each, relay.now()));
  return page;
}

Result<std::string> close_stream(relay::Relay& relay, const std::string& id) {
  const auto& streams = relay.streams().open();
  const auto& flows = relay.flows().listed();
  const auto number = parse_number(id).value_or(0);
  if (auto* stream = relay.streams().find(number)) {
    auto done = fmt::format("reset stream {}, from {}", number, stream->client_address().text());
    log::info("{}, on request", done);
    stream->abort("closed on request");
    return done;
  }
  if (const auto found = flows.find(number); found != flows.end()) {
    auto done = fmt::format("ended flow {}, from {}", number, found->second->info().client.peer.text());
    log::info("{}, on request", done);
    relay.flows().close(*found->second, "closed on request");
    return done;
  }
  std::vector<std::string> ids;
  for (const auto each : streams | std::views::keys | std::views::take(kMaxIdsListed))
    ids.push_back(std::to_string(each));
  for (const auto each : flows | std::views::keys | std::views::take(kMaxIdsListed - ids.size()))
    ids.push_back(std::to_string(each));
  const auto more = streams.size() + flows.size() - ids.size();
  return problem(fmt::format("there is no stream {}", quote(id)),
                 ids.empty() ? "None is open."
                             : fmt::format("The open ones are {}{}. `towline streams` shows them.", join(ids),
                                           more == 0 ? "" : fmt::format(", and {} more", more)));
}

}  // namespace towline::admin
