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
Json common_fields(const auto& each, const target::Candidate* chosen, Duration age, Duration idle) {
  const auto traffic = each.traffic();
  return {{"port", each.port().map().listen},
          {"protocol", each.port().map().is_udp() ? "udp" : "tcp"},
          {"target", chosen == nullptr ? "" : chosen->text()},
          {"age_seconds", std::chrono::duration<double>(age).count()},
          {"idle_seconds", std::chrono::duration<double>(idle).count()},
          {"bytes", traffic_json(traffic)},
          {"spliced", traffic.spliced > 0}};
}

Json listed(const stream::Stream& stream, Duration now) {
  static constexpr std::array kStates{"held", "connecting", "open", "stalled", "half-closed", "resetting"};
  auto fields = common_fields(stream, stream.chosen(), now - stream.accepted_at(), now - stream.last_progress());
  fields["id"] = stream.id();
  fields["peer"] = stream.client_address().text();
  fields["state"] = kStates.at(static_cast<std::size_t>(stream.state()));
  return fields;
}

Json listed(const udp::Flow* flow, Duration now) {
  auto fields = common_fields(*flow, &flow->chosen(), now - flow->started_at(), now - flow->active_at());
  fields["id"] = flow->info().id;
  fields["peer"] = flow->info().client.peer.text();
  fields["state"] = "open";
  return fields;
}

}  // namespace

Json streams_page(const relay::Relay& relay, route::StreamId before) {
  std::map<route::StreamId, Json, std::greater<>> newest;
  const auto add = [&](const auto& all) {
    auto next = all.lower_bound(before);
    for (std::size_t count = 0; next != all.begin() && count < kPageSize; ++count) {
      --next;
      newest.emplace(next->first, listed(next->second, relay.now()));
    }
  };
  add(relay.streams().open());
  add(relay.flows().listed());
  auto page = Json::array();
  for (auto& each : newest | std::views::values | std::views::take(kPageSize)) page.push_back(std::move(each));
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
