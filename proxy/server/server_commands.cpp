// The part of Server that answers the commands of an operator.
#include "proxy/admin/drain.hpp"
#include "proxy/admin/streams.hpp"
#include "proxy/base/text.hpp"
#include "proxy/server/server.hpp"

namespace towline::server {
namespace {

using Reply = net::LocalServer::Reply;

std::vector<std::string> words_of(const Json& list) {
  std::vector<std::string> words;
  for (const auto& word : list) {
    if (word.is_string()) words.push_back(text_of(word));
  }
  return words;
}

}  // namespace

admin::AdminServer::Commands Server::commands() {
  // Wraps a command that needs the relay. By the time of its answer, the workers have done their part.
  const auto on_relay = [this](auto command) {
    return [this, command](const std::string& argument, const Reply& reply) {
      if (relay_) {
        after_workers([reply, answer = admin::encode_outcome(command(*relay_, argument))] { reply(answer); });
      } else {
        reply(admin::encode_outcome(
            Result<std::string>(problem("towline does not listen yet", "See `towline status`."))));
      }
    };
  };
  return {
      {"reload",
       [this](const std::string& /*none*/, const Reply& reply) {
         reloader_.request([reply](const Result<std::string>& outcome) { reply(admin::encode_outcome(outcome)); });
       }},
      {"upgrade",
       [this](const std::string& command, const Reply& reply) {
         upgraded_.reset();
         const auto list = parse_json(command);
         const bool force = std::ranges::any_of(list, [](const Json& each) { return member(each, "force") == true; });
         upgrader_.request(words_of(list), force, [reply](const Problem& found) {
           reply(admin::encode_outcome(Result<std::string>(std::unexpected(found))));
         });
       }},
      {"upgraded",
       [this](const std::string& /*none*/, const Reply& reply) {
         reply(admin::encode_outcome(upgraded_.value_or(problem("it has not been upgraded", "See its log."))));
       }},
      {"at-risk",
       [this](const std::string& /*none*/, const Reply& reply) {
         upgrader_.find_streams_at_risk([reply](const Result<std::vector<std::string>>& lines) {
           reply(lines ? json_text(Json{{"streams", *lines}})
                       : admin::encode_outcome(Result<std::string>(std::unexpected(lines.error()))));
         });
       }},
      {"streams",
       [this](const std::string& before, const Reply& reply) {
         after_workers([this, before, reply] {
           const auto page = relay_ ? admin::streams_page(*relay_, parse_number(before).value_or(0)) : Json::array();
           reply(json_text(Json{{"streams", page}}));
         });
       }},
      {"close", on_relay(admin::close_stream)},
      {"drain",
       on_relay([](const auto& relay, const auto& target) { return admin::drain_target(relay, target, false); })},
      {"undrain",
       on_relay([](const auto& relay, const auto& target) { return admin::drain_target(relay, target, true); })},
      {"log-level",
       [this](const std::string& level, const Reply& reply) { reply(admin::encode_outcome(change_log_level(level))); }},
      {"agents", [this](const std::string& /*none*/,
                        const Reply& reply) { reply(json_text(tunnel::sightings_json(tunnels_.sightings()))); }},
      {"agent-routes",
       [this](const std::string& /*none*/, const Reply& reply) { reply(json_text(tunnels_.routes_json())); }},
  };
}

void Server::after_workers(event::Task task) {
  if (relay_) {
    relay_->workers().call_when_caught_up(std::move(task));
  } else {
    task();
  }
}

Result<std::string> Server::change_log_level(const std::string& name) {
  const auto before = log::kLevelNames.at(static_cast<std::size_t>(log::level()));
  if (name.empty()) return fmt::format("the log level is {}", before);
  const auto* const found = std::ranges::find(log::kLevelNames, name);
  if (found == log::kLevelNames.end()) return problem(fmt::format("{} is not a log level", quote(name)), "");
  auto done = fmt::format("the log level is now {}, and was {}", name, before);
  log_level_ = static_cast<log::Level>(found - log::kLevelNames.begin());
  // The line is written under the more verbose of the two levels.
  log::set_level(std::min(log::level(), *log_level_));
  log::info("{}", done);
  log::set_level(*log_level_);
  return done;
}

}  // namespace towline::server
