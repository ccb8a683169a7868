#include "proxy/server/upgrader.hpp"

#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"
#include "proxy/server/upgrade_check.hpp"

namespace towline::server {
namespace {

// The handover exists as records, as bytes and in the kernel's file, all at once.
constexpr std::size_t kCopiesOfHandover = 3;

Problem logged_as_unchanged(const Problem& found) {
  log::at(log::Level::error, "the upgrade has changed nothing: {}", one_line(found));
  return {.what = found.what, .fix = found.fix + "\nNothing was changed."};
}

}  // namespace

Upgrader::Upgrader(event::Loop& loop, net::ListenerRegistry& listeners, std::vector<std::string> arguments,
                   std::string file, Callbacks& owner)
    : listeners_(listeners),
      own_command_(std::move(arguments)),
      file_(std::move(file)),
      owner_(owner),
      checker_(loop),
      timer_(loop, [&loop] { loop.stop(); }) {
  own_command_.insert(own_command_.begin(), path_text(os::started_as()));
}

void Upgrader::request(std::vector<std::string> command, Failed failed) {
  if (!command_.empty()) {
    failed(logged_as_unchanged({.what = "another upgrade is under way", .fix = "Try again in a moment."}));
    return;
  }
  failed_ = std::move(failed);
  command_ = command.empty() ? own_command_ : std::move(command);
  if (const auto possible = owner_.may_upgrade(); !possible) {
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

void Upgrader::on_answer(const Result<std::vector<net::ListenerRegistry::Request>>& answer) {
  if (!answer) {
    fail(answer.error());
    return;
  }
  if (const auto possible = listeners_.try_for_upgrade(*answer); !possible) {
    fail(possible.error());
    return;
  }
  // From here on a signal waits for the next program. One more iteration of the loop handles any that has just come.
  blocked_.emplace();
  timer_.start(Duration{1});
}

void Upgrader::hand_over(const event::StopSignals& signals) {
  fail(try_hand_over(signals));
}

Problem Upgrader::try_hand_over(const event::StopSignals& signals) {
  if (const auto possible = owner_.may_upgrade(); !possible) return possible.error();
  if (stamps() != checked_stamps_)
    return {.what = "the program or its configuration changed while it was being checked", .fix = "Try again."};
  const auto size = owner_.prepare_to_save();
  if (!size || !memory::allocate_payload(kCopiesOfHandover * *size))
    return {.what = "there is no memory to save the streams' state", .fix = "Raise this process's limit."};
  log::info("upgrading to {}", command_.front());
  log::flush();
  const auto handover = owner_.save();
  Problem failure;
  signals.pass_on([&] { failure = os::exec_in_place(command_, handover.descriptors(), handover.encode(*size)); });
  return failure;
}

void Upgrader::fail(const Problem& found) {
  blocked_.reset();
  command_.clear();
  std::exchange(failed_, nullptr)(logged_as_unchanged(found));
}

}  // namespace towline::server
