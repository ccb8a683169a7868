#include "proxy/pump/pump_threads.hpp"

#include <future>
#include <thread>

#include "proxy/base/memory.hpp"
#include "proxy/event/poller.hpp"
#include "proxy/event/timer.hpp"
#include "proxy/os/exec.hpp"
#include "proxy/os/log.hpp"
#include "proxy/os/scheduling.hpp"
#include "proxy/pump/loop_resources.hpp"

namespace towline::pump {
namespace {

constexpr Duration kReviewInterval{25};
constexpr Duration kLongestStay{500};
constexpr std::chrono::seconds kPauseAfterFailedStart{60};
constexpr Duration kGiveWayFor{100};

Duration steady_now() {
  return std::chrono::duration_cast<Duration>(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace

class PumpThreads::Thread {
 public:
  static std::unique_ptr<Thread> start(event::Loop& main_loop, event::Mailbox& to_main);
  Thread(std::unique_ptr<event::Loop> loop, event::Mailbox& to_main)
      : loop_(std::move(loop)),
        mailbox_(event::Mailbox::open(*loop_)),
        to_main_(to_main),
        review_(*loop_, [this] { review(); }) {}
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread();

  // For the main loop.
  void take(std::shared_ptr<Stay> stay);
  void recall_all();
  void post(event::Task task) { mailbox_->post(std::move(task)); }
  [[nodiscard]] std::size_t load() const { return load_; }

  // For this thread.
  void send_back(Stay& stay, bool again);
  void post_to_main_loop(event::Task task) { to_main_.post(std::move(task)); }
  void defer(event::Task task) { loop_->defer(std::move(task)); }

 private:
  void review();

  std::unique_ptr<event::Loop> loop_;
  std::unique_ptr<event::Mailbox> mailbox_;
  event::Mailbox& to_main_;
  event::Timer review_;
  std::vector<char> buffer_ = std::vector<char>(LoopResources::kBufferSize);
  std::vector<std::shared_ptr<Stay>> stays_;
  std::size_t load_ = 0;  // the main loop's count of stays
  std::thread thread_;
};

class PumpThreads::Stay final : public net::Offload, public std::enable_shared_from_this<Stay> {
 public:
  explicit Stay(Job& offered) : job(offered) {}

  void recall() override {
    if (thread != nullptr) thread->recall_all();
  }
  void post_to_pump_thread(event::Task task) override { thread->post(while_there(std::move(task))); }
  void post_to_main_loop(event::Task task) override { thread->post_to_main_loop(std::move(task)); }
  void defer(event::Task task) override { thread->defer(while_there(std::move(task))); }
  void end() override {
    defer([this] { thread->send_back(*this, false); });
  }

  Job& job;
  Thread* thread = nullptr;            // null until the job has left the main loop
  std::optional<Duration> arrived_at;  // set while the thread has the job; only it may look

 private:
  event::Task while_there(event::Task task) {
    return [self = shared_from_this(), guarded = std::move(task)]() mutable {
      if (self->arrived_at) guarded();
    };
  }
};

std::unique_ptr<PumpThreads::Thread> PumpThreads::Thread::start(event::Loop& main_loop, event::Mailbox& to_main) {
  auto loop = event::Loop::create();
  if (!loop) return nullptr;
  (*loop)->poller().tune_as(main_loop.poller());
  auto made = std::make_unique<Thread>(std::move(*loop), to_main);
  if (!made->mailbox_) return nullptr;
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

PumpThreads::Thread::~Thread() {
  if (!thread_.joinable()) return;
  post([this] { loop_->stop(); });
  thread_.join();
}

void PumpThreads::Thread::take(std::shared_ptr<Stay> stay) {
  ++load_;
  stay->thread = this;
  post([this, taken = std::move(stay)] {
    taken->arrived_at = loop_->now();
    stays_.push_back(taken);
    if (!review_.running()) review_.start(kReviewInterval);
    taken->job.join_pump_thread(*loop_, buffer_);
  });
}

// All at once, so that the main loop waits for each thread once when it looks at every stream.
void PumpThreads::Thread::recall_all() {
  std::promise<void> sent_back;
  const auto done = sent_back.get_future();
  post([this, promise = std::move(sent_back)]() mutable {
    while (!stays_.empty()) send_back(*stays_.back(), true);
    promise.set_value();
  });
  done.wait();
  to_main_.deliver();
}

void PumpThreads::Thread::send_back(Stay& stay, bool again) {
  auto leaving = stay.shared_from_this();
  std::erase(stays_, leaving);
  stay.arrived_at.reset();
  stay.job.leave_pump_thread();
  post_to_main_loop([this, again, back = std::move(leaving)] {
    --load_;
    back->job.rejoin_main_loop();
    back->job.on_offload_over(again);
  });
}

void PumpThreads::Thread::review() {
  for (const auto& stay : std::vector(stays_)) {
    const auto stayed = loop_->now() - stay->arrived_at.value_or(Duration{0});
    if (stayed < kReviewInterval) continue;
    const bool bulk = stay->job.still_bulk();
    if (!bulk || stayed >= kLongestStay) send_back(*stay, bulk);
  }
  if (!stays_.empty()) review_.start(kReviewInterval);
}

PumpThreads::PumpThreads(event::Loop& loop, std::size_t limit)
    : loop_(loop),
      limit_(limit),
      limit_beside_messages_(std::min(limit, std::max<std::size_t>(os::usable_cores() - 1, 1))) {}

PumpThreads::~PumpThreads() = default;

std::shared_ptr<net::Offload> PumpThreads::offer(Job& job) {
  if (threads_.empty() && (limit_ == 0 || loop_.now() < next_start_)) return nullptr;
  auto stay = std::make_shared<Stay>(job);
  loop_.defer([this, offered = std::weak_ptr(stay)] {
    const auto wanted = offered.lock();
    if (!wanted) return;
    if (auto* thread = least_loaded(); thread != nullptr && wanted->job.leave_main_loop()) {
      thread->take(wanted);
    } else {
      wanted->job.on_offload_over(false);
    }
  });
  return stay;
}

void PumpThreads::record_small_message() {
  small_message_at_.store(steady_now(), std::memory_order_relaxed);
}

bool PumpThreads::beside_small_messages() const {
  return steady_now() - small_message_at_.load(std::memory_order_relaxed) < kGiveWayFor;
}

// Starts another thread if each has work. Null if there is none. Beside small messages, one core is left to them.
PumpThreads::Thread* PumpThreads::least_loaded() {
  const auto limit = beside_small_messages() ? limit_beside_messages_ : limit_;
  const auto usable = std::span(threads_).first(std::min(threads_.size(), limit));
  const auto found = std::ranges::min_element(usable, {}, &Thread::load);
  auto* best = found == usable.end() ? nullptr : found->get();
  if ((best != nullptr && best->load() == 0) || usable.size() == limit || loop_.now() < next_start_) return best;
  if (!mailbox_) mailbox_ = event::Mailbox::open(loop_);
  if (auto started = mailbox_ && memory::has_headroom() ? Thread::start(loop_, *mailbox_) : nullptr)
    return threads_.emplace_back(std::move(started)).get();
  next_start_ = loop_.now() + kPauseAfterFailedStart;
  log::warning(
      "cannot start a thread for bulk streams, so they go on with fewer; raise this process's limits on threads and "
      "memory, or set threads to {}",
      threads_.size() + 1);
  return best;
}

}  // namespace towline::pump
