#include "proxy/admin/instances.hpp"

#include <algorithm>
#include <limits>

#include "proxy/base/json.hpp"
#include "proxy/base/text.hpp"

namespace towline::admin {
namespace {

constexpr std::chrono::seconds kWhoLimit{3};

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
                 "It may have ended, been stopped, or run out of descriptors. See its log.");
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

Result<void> refuse_if_any(std::string_view action, const std::vector<std::string>& streams) {
  if (streams.empty()) return {};
  const auto refusal = would_cut(action, streams);
  return problem(refusal.what, refusal.fix + kUnchanged);
}

}  // namespace

Result<std::string> Instance::ask(const std::string& request, Duration limit) const {
  return answer ? explain_answer(ask_patiently(address, request, limit), address.pid) : answer;
}

std::vector<net::LocalAddress> trusted_servers() {
  auto servers = net::list_local_servers();
  std::erase_if(servers, std::not_fn(net::is_trusted_server));
  return servers;
}

Json ask_briefly(const net::LocalAddress& address, const std::string& request) {
  return parse_json(ask_patiently(address, request, kWhoLimit).value_or(""));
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

// Asks page by page, from the newest stream back, so that new streams cannot keep it from ending.
Result<Json> fetch_streams(const Instance& instance) {
  auto all = Json::array();
  for (auto before = std::numeric_limits<std::uint64_t>::max();;) {
    const auto answer = instance.ask(fmt::format("streams {}", before));
    if (!answer) return std::unexpected(answer.error());
    const auto page = member(parse_json(*answer), "streams");
    if (!page.is_array()) return problem("the answer cannot be read", "See its log.");
    const auto oldest = page.empty() ? Json() : member(page.back(), "id");
    if (!oldest.is_number_unsigned() || oldest >= before) break;
    before = oldest.get<std::uint64_t>();
    all.insert(all.end(), page.begin(), page.end());
  }
  std::ranges::reverse(all.get_ref<Json::array_t&>());
  return all;
}

std::string stream_name(std::uint64_t id, std::string_view client, std::uint16_t port, bool udp) {
  return fmt::format("{} {}, from {} to port {}{}", udp ? "flow" : "stream", id, client, port, udp ? "/udp" : "");
}

Problem would_cut(std::string_view action, const std::vector<std::string>& streams) {
  static constexpr std::size_t kMaxNamed = 20;
  const auto named = std::min(streams.size(), kMaxNamed);
  return {.what = fmt::format("{} would cut {} {}", action, streams.size(), streams.size() == 1 ? "stream" : "streams"),
          .fix = fmt::format("{}{}\nTry again when those have ended, or cut them with --force.",
                             join(std::span(streams).first(named), "\n"),
                             named < streams.size() ? fmt::format("\nand {} more", streams.size() - named) : "")};
}

Result<void> check_restart(const Instance& instance) {
  std::vector<std::string> streams;
  // A process that does not answer is one that needs its restart.
  for (const auto& stream : fetch_streams(instance).value_or(Json::array())) {
    streams.push_back(stream_name(static_cast<std::uint64_t>(number_at(stream, "id")), text_of(member(stream, "peer")),
                                  port_of(member(stream, "port")), member(stream, "protocol") == "udp"));
  }
  return refuse_if_any("this needs a restart, which", streams);
}

Result<void> check_upgrade(const Instance& instance) {
  const auto answer = parse_json(instance.ask("at-risk").value_or(""));
  std::vector<std::string> streams;
  std::ranges::transform(member(answer, "streams"), std::back_inserter(streams), text_of);
  return refuse_if_any("the upgrade", streams);
}

Result<Done> upgrade_instance(const Instance& instance, const std::vector<std::string>& command, bool force) {
  const auto& address = instance.address;
  Json request = command;
  request.push_back({{"force", force}});  // what is no string is not part of the command
  // A success closes the connection. The next request waits in the socket's queue, until the new program answers it.
  auto answer = net::ask_local_server(address, "upgrade " + json_text(request), kAnswerLimit);
  if (has_hung_up(answer)) answer = ask_patiently(address, "upgraded", kAnswerLimit);
  return decode_outcome(explain_answer(answer, address.pid));
}

}  // namespace towline::admin
