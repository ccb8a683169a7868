#include "proxy/upgrade/upgrader.hpp"

#include "proxy/admin/instances.hpp"
#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"
#include "proxy/upgrade/upgrade_check.hpp"

namespace towline::upgrade {
namespace {

Problem logged_as_unchanged(const Problem& found) {
  log::at(log::Level::error, "the upgrade has changed nothing: {}", one_line(found));
  return {.what = found.what, .fix = found.fix + admin::kUnchanged};
}

}  // namespace

Upgrader::Upgrader(event::Loop& loop, route::ListenerRegistry& listeners, std::vector<std::string> arguments,
                   std::string file, Callbacks& owner)
    : listeners_(listeners),
      own_command_(std::move(arguments)),
      file_(std::move(file)),
      owner_(owner),
      checker_(loop),
      timer_(loop, [&loop] { loop.stop(); }) {
  own_command_.insert(own_command_.begin(), path_text(os::started_as()));
}

void Upgrader::request(std::vector<std::string> command, bool force, Failed failed) {
  if (!command_.empty()) {
    failed(logged_as_unchanged({.what = "another upgrade is under way", .fix = "Try again in a moment."}));
    return;
  }
  failed_ = std::move(failed);
  force_ = force;
  command_ = command.empty() ? own_command_ : std::move(command);
  if (const auto possible = owner_.may_upgrade({}); !possible) {
    fail(possible.error());
    return;
  }
  checked_stamps_ = stamps();
  if (!checker_.start([asked = command_] { return ask_new_program(asked); },
                      [this](const auto& answer) { on_answer(answer); }))
    fail({.what = "there is no thread to ask the new program", .fix = "Raise this process's limits."});
}

std::string Upgrader::stamps() const {
  return os::file_stamp(to_path(command_.front())) + "\n" + os::file_stamp(to_path(file_));
}

void Upgrader::on_answer(const Result<Successor>& answer) {
  if (!answer) {
    fail(answer.error());
    return;
  }
  successor_ = *answer;
  if (const auto possible = try_listeners(listeners_, successor_.listeners); !possible) {
    fail(possible.error());
    return;
  }
  owner_.recall_transfers([this](workers::Pool::Recall recall) {
    recall_ = std::move(recall);
    // From here on a signal waits for the next program. One more iteration of the loop handles any that has just come.
    blocked_.emplace();
    timer_.start(Duration{1});
  });
}

void Upgrader::find_streams_at_risk(std::function<void(const Result<std::vector<std::string>>&)> done) {
  owner_.recall_transfers([this, tell = std::move(done)](const workers::Pool::Recall& /*kept*/) {
    const auto possible = owner_.may_upgrade({});
    const auto handover = possible ? owner_.save() : std::unexpected(possible.error());
    tell(handover ? Result<std::vector<std::string>>(streams_cut(*handover, {})) : std::unexpected(handover.error()));
  });
}

void Upgrader::hand_over(const event::StopSignals& signals) {
  fail(try_hand_over(signals));
}

Problem Upgrader::try_hand_over(const event::StopSignals& signals) {
  if (const auto possible = owner_.may_upgrade(successor_); !possible) return possible.error();
  if (stamps() != checked_stamps_)
    return {.what = "the program or its configuration changed while it was being checked", .fix = "Try again."};
  const auto handover = owner_.save();
  if (!handover) return handover.error();
  if (const auto cut = streams_cut(*handover, successor_); !cut.empty() && !force_)
    return admin::would_cut("the upgrade", cut);
  log::info("upgrading to {}", command_.front());
  log::flush();
  owner_.announce_upgrade();
  Problem failure;
  std::string records;
  signals.pass_on([&] { failure = os::exec_in_place(command_, handover->descriptors(), handover->encode(records)); });
  return failure;
}

void Upgrader::fail(const Problem& found) {
  blocked_.reset();
  recall_.reset();
  command_.clear();
  std::exchange(failed_, nullptr)(logged_as_unchanged(found));
}

}  // namespace towline::upgrade
