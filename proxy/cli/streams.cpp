#include <algorithm>

#include "proxy/base/json.hpp"
#include "proxy/cli/instance.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/cli/table.hpp"

namespace towline::cli {
namespace {

// Asks page by page, from the newest stream back, so that new streams cannot keep it from ending.
Result<Json> fetch_streams(const admin::Instance& instance) {
  auto all = Json::array();
  for (auto before = std::numeric_limits<std::uint64_t>::max();;) {
    const auto answer = ask(instance, fmt::format("streams {}", before));
    if (!answer) return std::unexpected(answer.error());
    const auto page = member(parse_json(*answer), "streams");
    if (!page.is_array())
      return problem("the running towline cannot list its streams", "It is an older version. Restart it.");
    const auto oldest = page.empty() ? Json() : member(page.back(), "id");
    if (!oldest.is_number_unsigned() || oldest >= before) break;
    before = oldest.get<std::uint64_t>();
    all.insert(all.end(), page.begin(), page.end());
  }
  std::ranges::reverse(all.get_ref<Json::array_t&>());
  return all;
}

Row stream_row(const Json& stream) {
  const auto bytes = [&](const char* way) {
    auto text = admin::size_text(number_at(member(stream, "bytes"), way));
    std::erase(text, ' ');
    return text;
  };
  return {json_text(member(stream, "id")),
          text_of(member(stream, "peer")),
          json_text(member(stream, "port")) + (member(stream, "protocol") == "udp" ? "/udp" : ""),
          text_of(member(stream, "target")),
          text_of(member(stream, "state")),
          age_text(number_at(stream, "age_seconds")),
          age_text(number_at(stream, "idle_seconds")),
          bytes("to_target"),
          bytes("to_client"),
          member(stream, "spliced") == true ? "yes" : "no"};
}

}  // namespace

Exit streams(const Invocation& invocation) {
  const auto instance = choose_instance(invocation);
  if (!instance) return instance.error();
  const auto all = fetch_streams(*instance);
  if (!all) return fail(Exit::failure, all.error());
  if (invocation.json) return print(json_text(Json{{"streams", *all}}) + "\n");
  if (all->empty()) return print("No stream is open.\n");
  std::vector<Row> rows{{"ID", "CLIENT", "PORT", "TARGET", "STATE", "AGE", "IDLE", "IN", "OUT", "SPLICED"}};
  std::ranges::transform(*all, std::back_inserter(rows), stream_row);
  return print(table_text(std::move(rows)));
}

}  // namespace towline::cli
