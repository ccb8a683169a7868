#include "proxy/admin/streams.hpp"

#include <array>
#include <ranges>

#include "proxy/admin/status.hpp"
#include "proxy/base/text.hpp"

namespace towline::admin {
namespace {

constexpr std::size_t kPageSize = 50;
constexpr std::size_t kMaxIdsListed = 20;

Json stream_json(const route::Stream& stream, Duration now) {
  static constexpr std::array kStates{"held", "connecting", "open", "stalled", "half-closed", "resetting"};
  const auto seconds_since = [now](Duration time) { return std::chrono::duration<double>(now - time).count(); };
  const auto traffic = stream.traffic();
  return {{"id", stream.id()},
          {"peer", stream.client_address().text()},
          {"port", stream.port().map().listen},
          {"target", stream.chosen() == nullptr ? "" : stream.chosen()->text()},
          {"state", kStates.at(static_cast<std::size_t>(stream.state()))},
          {"age_seconds", seconds_since(stream.accepted_at())},
          {"idle_seconds", seconds_since(stream.last_progress())},
          {"bytes", traffic_json(traffic)},
          {"spliced", traffic.spliced > 0}};
}

}  // namespace

Json streams_page(const route::Relay& relay, route::StreamId before) {
  const auto& streams = relay.streams_by_id();
  auto page = Json::array();
  for (auto next = streams.lower_bound(before); next != streams.begin() && page.size() < kPageSize;)
    page.push_back(stream_json(*(--next)->second, relay.now()));
  return page;
}

Result<std::string> close_stream(const route::Relay& relay, const std::string& id) {
  const auto& streams = relay.streams_by_id();
  if (const auto found = streams.find(parse_number(id).value_or(0)); found != streams.end()) {
    auto done = fmt::format("reset stream {}, from {}", found->first, found->second->client_address().text());
    log::info("{}, on request", done);
    found->second->abort("closed on request");
    return done;
  }
  std::vector<std::string> ids;
  for (const auto each : streams | std::views::keys | std::views::take(kMaxIdsListed))
    ids.push_back(std::to_string(each));
  const auto more = streams.size() - ids.size();
  return problem(fmt::format("there is no stream {}", quote(id)),
                 ids.empty() ? "None is open."
                             : fmt::format("The open ones are {}{}. `towline streams` shows them.", join(ids),
                                           more == 0 ? "" : fmt::format(", and {} more", more)));
}

}  // namespace towline::admin
