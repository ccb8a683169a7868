#include "proxy/workers/worker.hpp"

#include "proxy/os/exec.hpp"
#include "proxy/os/scheduling.hpp"

namespace towline::workers {
namespace {

constexpr Duration kReviewInterval{25};
constexpr Duration kLongestStay{500};
constexpr std::size_t kSpliceBesideMessages = std::size_t{256} * 1024;

}  // namespace

// The owner of one transfer, for as long as the worker has it.
class Worker::Stay final : public Remote,
                           public net::Stay,
                           pump::Transfer::Callbacks,
                           public std::enable_shared_from_this<Stay> {
 public:
  Stay(Worker& worker, const pump::Progress& progress, OnReturn on_return)
      : worker_(worker), on_return_(std::move(on_return)) {
    publish(progress);
  }

  // Its fields may be from two runs in a row.
  [[nodiscard]] pump::Progress progress() const override {
    return {.to_target = to_target_, .to_client = to_client_, .spliced = spliced_, .half_closed = half_closed_};
  }
  void recall() override {
    post_to_worker([this] { send_back(false); });
  }
  void post_to_worker(event::Task task) override {
    worker_.to_worker_->post([self = shared_from_this(), guarded = std::move(task)]() mutable {
      if (self->transfer_) guarded();
    });
  }
  void post_to_main_loop(event::Task task) override { worker_.to_main_->post(std::move(task)); }
  void defer(event::Call& call) override { worker_.loop_->defer(call); }
  void end() override { defer(end_); }

  void begin(std::unique_ptr<pump::Transfer> transfer) {
    transfer_ = std::move(transfer);
    began_at_ = worker_.loop_->now();
    worker_.stays_.push_back(shared_from_this());
    if (transfer_->join_worker(worker_.resources_, *this)) end();
  }

  void review() {
    const auto stayed = worker_.loop_->now() - began_at_;
    if (stayed < kReviewInterval) return;
    const bool bulk = std::exchange(moved_bulk_, false) || transfer_->awaits_turn();
    if (!bulk || stayed >= kLongestStay) send_back(bulk);
  }

  void send_back(bool again) {
    auto self = shared_from_this();
    std::erase(worker_.stays_, self);
    end_.cancel();
    transfer_->leave_worker();
    post_to_main_loop([back = std::move(self), transfer = std::move(transfer_), again]() mutable {
      --back->worker_.load_;
      back->on_return_(std::move(transfer), again);
    });
  }

 private:
  void on_run(pump::Moved moved) override {
    publish(transfer_->progress());
    moved_bulk_ = moved_bulk_ || moved == pump::Moved::bulk;
    if (transfer_->outcome()) end();
    worker_.give_way(moved);
  }
  void on_end() { send_back(false); }
  void publish(const pump::Progress& progress) {
    to_target_.store(progress.to_target, std::memory_order_relaxed);
    to_client_.store(progress.to_client, std::memory_order_relaxed);
    spliced_.store(progress.spliced, std::memory_order_relaxed);
    half_closed_.store(progress.half_closed, std::memory_order_relaxed);
  }

  Worker& worker_;
  OnReturn on_return_;  // only for the main loop

  // The worker writes these, and the main loop reads them.
  std::atomic<std::uint64_t> to_target_ = 0;
  std::atomic<std::uint64_t> to_client_ = 0;
  std::atomic<std::uint64_t> spliced_ = 0;
  std::atomic<bool> half_closed_ = false;

  // Only the worker's thread uses these.
  std::unique_ptr<pump::Transfer> transfer_;
  Duration began_at_{0};
  bool moved_bulk_ = false;  // since the last review
  event::Call end_ = event::Call::to<&Stay::on_end>(this);
};

std::unique_ptr<Worker> Worker::start(pump::Resources& main, const SmallMessages& messages) {
  auto loop = event::Loop::create();
  if (!loop) return nullptr;
  auto made = std::make_unique<Worker>(std::move(*loop), main, messages);
  try {
    const os::BlockedSignals for_the_main_thread;
    made->thread_ = std::thread([&own = *made->loop_] {
      os::become_background_thread("towline-pump");
      own.run();
    });
  } catch (const std::system_error&) {
    return nullptr;
  }
  return made;
}

Worker::Worker(std::unique_ptr<event::Loop> loop, pump::Resources& main, const SmallMessages& messages)
    : to_worker_(loop->mailbox()),
      to_main_(main.loop.mailbox()),
      messages_(messages),
      loop_(std::move(loop)),
      resources_(*loop_, main.pipes),
      review_(*loop_, [this] { review(); }) {}

Worker::~Worker() {
  assert(load_ == 0);
  if (!thread_.joinable()) return;
  to_worker_->post([this] {
    review_.stop();
    loop_->stop();
  });
  thread_.join();
}

std::shared_ptr<Remote> Worker::take(std::unique_ptr<pump::Transfer> transfer, OnReturn on_return) {
  ++load_;
  auto stay = std::make_shared<Stay>(*this, transfer->progress(), std::move(on_return));
  transfer->leave_main_loop(*stay);
  to_worker_->post([this, stay, taken = std::move(transfer)]() mutable {
    stay->begin(std::move(taken));
    if (!review_.running()) review_.start(kReviewInterval);
  });
  return stay;
}

void Worker::recall_all() {
  to_worker_->post([this] {
    while (!stays_.empty()) stays_.back()->send_back(true);
  });
}

void Worker::call_when_caught_up(event::Task task) {
  to_worker_->post([this, reply = std::move(task)]() mutable { to_main_->post(std::move(reply)); });
}

void Worker::review() {
  for (const auto& stay : std::vector(stays_)) stay->review();
  if (!stays_.empty()) review_.start(kReviewInterval);
}

// A small message passes through the client, the main loop and the target, and any of them may be waiting for this
// core. So beside such messages, bulk moves in smaller steps and offers the core after each.
void Worker::give_way(pump::Moved moved) {
  const bool beside_messages = messages_.lately(loop_->now());
  resources_.largest_splice = beside_messages ? kSpliceBesideMessages : net::Pipe::kCapacity;
  if (!beside_messages || moved != pump::Moved::bulk || !yields_.record_step()) return;
  const auto before = std::chrono::steady_clock::now();
  std::this_thread::yield();
  yields_.record_yield(std::chrono::steady_clock::now() - before);
}

}  // namespace towline::workers
