#include <algorithm>

#include "proxy/base/json.hpp"
#include "proxy/cli/instance.hpp"
#include "proxy/cli/report.hpp"

namespace towline::cli {
namespace {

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

Exit streams(const ListingOptions& options) {
  const auto instance = choose_instance(options);
  if (!instance) return instance.error();
  const auto all = admin::fetch_streams(*instance);
  if (!all) return fail(Exit::failure, all.error());
  if (options.json) return print(json_text(Json{{"streams", *all}}) + "\n");
  if (all->empty()) return print("No stream is open.\n");
  std::vector<Row> rows{{"ID", "CLIENT", "PORT", "TARGET", "STATE", "AGE", "IDLE", "IN", "OUT", "SPLICED"}};
  std::ranges::transform(*all, std::back_inserter(rows), stream_row);
  return print(table_text(std::move(rows)));
}

}  // namespace

void declare_streams(Command& command) {
  auto& options = command.runs(streams, "Example:\n  towline streams");
  command.flag("--json", &options.json, "Print JSON");
  declare_instance_choice(command, options);
}

}  // namespace towline::cli
