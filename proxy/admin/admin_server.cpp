#include "proxy/admin/admin_server.hpp"

#include "proxy/admin/instances.hpp"
#include "proxy/base/text.hpp"
#include "proxy/os/process.hpp"

namespace towline::admin {

AdminServer::AdminServer(event::Loop& loop, std::function<InstanceInfo()> who, TakeSnapshot take_snapshot,
                         Commands commands, int inherited)
    : who_(std::move(who)),
      take_snapshot_(std::move(take_snapshot)),
      commands_(std::move(commands)),
      writer_(loop),
      watchdog_(loop, [this] {
        os::tell_service_manager("WATCHDOG=1");
        watchdog_.start(watchdog_interval_);
      }) {
  auto opened = net::LocalServer::open(
      loop, who_().name, inherited,
      [this](const std::string& request, net::LocalServer::Reply reply) { on_request(request, std::move(reply)); });
  if (opened) {
    server_ = std::move(*opened);
  } else {
    log::warning("`towline status` and `towline reload` will not find this process: {}", opened.error().text());
  }
  // See sd_watchdog_enabled(3). The notifications come from the event loop, so that systemd detects a hung loop.
  const auto microseconds = parse_number(os::environment("WATCHDOG_USEC")).value_or(0);
  if (microseconds == 0 || parse_number(os::environment("WATCHDOG_PID")).value_or(os::process_id()) != os::process_id())
    return;
  watchdog_interval_ = std::max(Duration(microseconds / 2000), Duration{1});
  // The first is sent at once, since an upgrade does not restart systemd's count.
  watchdog_.start(Duration{0});
}

void AdminServer::on_request(const std::string& request, net::LocalServer::Reply reply) {
  const auto space = std::min(request.find(' '), request.size());
  if (request == "who") {
    reply(who_answer(who_()));
  } else if (request == "status" || request == "routes") {
    refresh_wanted_ = refresh_wanted_ || request == "status";
    waiting_.push_back(std::move(reply));
    answer_status();
  } else if (const auto command = commands_.find(request.substr(0, space)); command != commands_.end()) {
    command->second(std::string(trim(request.substr(space))), reply);
  } else {
    reply(encode_outcome(Result<Done>(
        problem("the running towline does not know that request", "Run `towline upgrade`, or restart it."))));
  }
}

void AdminServer::answer_status() {
  if (writer_.running() || waiting_.empty()) return;
  const auto done = [this, served = std::exchange(waiting_, {})](const std::string& answer) {
    for (const auto& reply : served) reply(answer);
    answer_status();
  };
  if (!writer_.start(
          [snapshot = take_snapshot_(std::exchange(refresh_wanted_, false))] { return status_answer(snapshot); }, done))
    done(status_answer(take_snapshot_(false)));
}

}  // namespace towline::admin
