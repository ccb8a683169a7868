#include "proxy/admin/instances.hpp"

#include "proxy/admin/status.hpp"
#include "proxy/base/json.hpp"
#include "proxy/base/text.hpp"

namespace towline::admin {
namespace {

using Answer = std::expected<std::string, Error>;

bool has_hung_up(const Answer& answer) {
  return answer ? answer->empty() : answer.error().kind() == Error::Kind::other;
}

// A process that upgrades drops the requests that it has accepted and not answered, so those are made again.
Answer ask_patiently(const net::LocalAddress& address, const std::string& request, Duration limit) {
  const auto answer = net::ask_local_server(address, request, limit);
  return has_hung_up(answer) ? net::ask_local_server(address, request, limit) : answer;
}

Result<std::string> explain_answer(Answer answer, std::uint64_t pid) {
  if (answer && !answer->empty()) return std::move(*answer);
  if (!answer && answer.error().kind() == Error::Kind::denied)
    return problem(fmt::format("process {} is another user's, or a service", pid),
                   "Run this with sudo, or as administrator.");
  return problem(fmt::format("process {} does not answer: {}", pid, answer ? "it has hung up" : answer.error().text()),
                 "It may have ended, or been stopped. See its log.");
}

std::vector<Instance> match_instances(const std::vector<net::LocalAddress>& servers, const std::string& wanted) {
  const auto name = service_name(wanted).value_or("");
  const auto pid = parse_number(wanted);
  const bool by_pid = pid && std::ranges::count(servers, *pid, &net::LocalAddress::pid) > 0;
  std::vector<Instance> found;
  for (auto address : servers) {
    const auto is_other = [&] {
      return by_pid ? address.pid != pid : !wanted.empty() && !address.name.empty() && address.name != name;
    };
    if (is_other()) continue;
    const auto answer = ask_patiently(address, "who", kWhoLimit);
    if (!answer && answer.error().kind() == Error::Kind::refused) continue;  // the process just exited
    const auto identity = info_of(answer.value_or(""));
    address.name = identity.name.empty() ? printable(address.name) : identity.name;
    if (!is_other())
      found.push_back({.address = address, .info = identity, .answer = explain_answer(answer, address.pid)});
  }
  // Drop processes with an unknown name if any with a known name matches.
  if (!wanted.empty() && std::ranges::any_of(found, [](const Instance& each) { return !each.address.name.empty(); }))
    std::erase_if(found, [](const Instance& each) { return each.address.name.empty(); });
  return found;
}

}  // namespace

Result<std::string> ask_instance(const net::LocalAddress& address, const std::string& request, Duration limit) {
  return explain_answer(ask_patiently(address, request, limit), address.pid);
}

Result<std::string> service_name(const std::string& given) {
  static constexpr std::size_t kMaxName = 40;
  const auto name = lower(trim(given));
  if (name.empty() || name.size() > kMaxName ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") != std::string::npos) {
    return problem(fmt::format("--name: {} cannot be a service's name", quote(given)),
                   fmt::format("Use 1 to {} letters, digits, - and _.", kMaxName));
  }
  return name == "towline" || name.starts_with("towline-") ? name : "towline-" + name;
}

std::vector<Instance> list_instances() {
  return match_instances(net::list_local_servers(), "");
}

std::vector<Instance> find_instances(const std::string& wanted) {
  std::vector<net::LocalAddress> trusted;
  std::vector<net::LocalAddress> others;
  for (auto& server : net::list_local_servers()) (net::is_trusted_server(server) ? trusted : others).push_back(server);
  auto found = match_instances(trusted, wanted);
  // A match without a name is a service that hides its name from this user. It may be the wrong one, so keep looking.
  if (!found.empty() && (wanted.empty() || !found.front().address.name.empty())) return found;
  auto more = match_instances(others, wanted);
  return more.empty() ? found : more;
}

std::string instances_json(const std::vector<Instance>& instances) {
  auto list = Json::array();
  for (const auto& each : instances)
    list.push_back({{"name", each.address.name}, {"pid", each.address.pid}, {"command", each.info.command}});
  return json_text(Json{{"instances", list}}) + "\n";
}

std::string encode_outcome(const Result<Done>& outcome) {
  auto answer = outcome ? Json{{"done", outcome->text}} : Json::object();
  if (const auto found = outcome ? outcome->warning : outcome.error())
    answer.update({{"what", found->what}, {"fix", found->fix}});
  return json_text(answer);
}

std::string encode_outcome(const Result<std::string>& outcome) {
  return encode_outcome(outcome ? Result<Done>(Done{.text = *outcome, .warning = {}})
                                : std::unexpected(outcome.error()));
}

Result<Done> decode_outcome(const Result<std::string>& answer) {
  if (!answer) return std::unexpected(answer.error());
  const auto outcome = parse_json(*answer);
  const auto field = [&](const char* key) { return text_of(member(outcome, key)); };
  const Problem found{.what = field("what"), .fix = field("fix")};
  if (!field("done").empty())
    return Done{.text = field("done"), .warning = found.what.empty() ? std::nullopt : std::optional(found)};
  return problem(found.what.empty() ? "the answer cannot be read" : found.what, found.fix);
}

Result<Done> upgrade_instance(const Instance& instance, const std::vector<std::string>& command) {
  const auto& address = instance.address;
  if (!can_hand_over(instance))
    return problem(fmt::format("process {} is towline 0.1.0, which cannot hand over", address.pid),
                   "Restart it, this once.");
  // A success closes the connection. The next request waits in the socket's queue, until the new program answers it.
  auto answer = net::ask_local_server(address, "upgrade " + json_text(Json(command)), kAnswerLimit);
  if (has_hung_up(answer)) answer = ask_patiently(address, "upgraded", kAnswerLimit);
  return decode_outcome(explain_answer(answer, address.pid));
}

}  // namespace towline::admin
