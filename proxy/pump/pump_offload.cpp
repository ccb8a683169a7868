// The part of Transfer that moves it to a pump thread and back.
#include <thread>

#include "proxy/pump/transfer.hpp"
#include "proxy/pump/yield_budget.hpp"

namespace towline::pump {
namespace {

constexpr std::size_t kSpliceBesideMessages = std::size_t{128} * 1024;

void offer_core() {
  thread_local YieldBudget budget;
  if (!budget.record_step()) return;
  const auto before = std::chrono::steady_clock::now();
  std::this_thread::yield();
  budget.record_yield(std::chrono::steady_clock::now() - before);
}

}  // namespace

const Transfer& Transfer::recall() const {
  if (const auto offload = offload_) offload->recall();  // a copy, since coming back resets offload_
  return *this;
}

bool Transfer::can_offload() const {
  const auto agrees = [](net::Socket& socket) {
    return socket.offloadable() != nullptr && socket.offloadable()->can_offload();
  };
  return !outcome() && agrees(client_) && agrees(target_);
}

bool Transfer::leave_main_loop() {
  if (!can_offload()) return false;
  timer_.stop();
  bulk_counted_ = bulk();
  for (auto* socket : {&client_, &target_}) socket->offloadable()->leave_main_loop(*offload_);
  return true;
}

void Transfer::join_pump_thread(event::Loop& loop, std::span<char> buffer) {
  thread_buffer_ = buffer;
  for (auto* socket : {&client_, &target_}) {
    if (socket->offloadable()->join_pump_thread(loop)) offload_->end();
  }
  client_.yield();
}

// A small message passes through the client, the main loop and the target, and any of them may be waiting for this
// core. So beside such messages, bulk moves in smaller steps and offers the core after each.
void Transfer::run_on_pump_thread() {
  const bool gives_way = resources_.threads.beside_small_messages();
  const auto before = bulk();
  run_directions({.pipes = resources_.pipes,
             .buffer = thread_buffer_,
             .largest_splice = gives_way ? kSpliceBesideMessages : net::Pipe::kCapacity});
  if (outcome()) offload_->end();
  if (gives_way && bulk() > before) offer_core();
}

bool Transfer::still_bulk() {
  return std::exchange(bulk_counted_, bulk()) != bulk() || upstream_.awaits_turn() || downstream_.awaits_turn();
}

void Transfer::leave_pump_thread() {
  thread_buffer_ = {};
  for (auto* socket : {&client_, &target_}) socket->offloadable()->leave_pump_thread();
}

void Transfer::rejoin_main_loop() {
  for (auto* socket : {&client_, &target_}) socket->offloadable()->rejoin_main_loop(resources_.loop);
  record_writes();
  start_idle_timer();
}

void Transfer::on_offload_over(bool again) {
  offload_ = again ? resources_.threads.offer(*this) : nullptr;
  if (offload_) return;
  client_.yield();
  target_.yield();
}

}  // namespace towline::pump
