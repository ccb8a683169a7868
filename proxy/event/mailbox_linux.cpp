#include <sys/eventfd.h>

#include <mutex>

#include "proxy/event/mailbox.hpp"
#include "proxy/event/poller_linux.hpp"

namespace towline::event {
namespace {

// The counter is never read: edge-triggered epoll reports every write to it.
class EventMailbox final : public Mailbox, public FdWatcher {
 public:
  EventMailbox(Loop& loop, os::Descriptor counter) : FdWatcher(loop, std::move(counter)) {}

  void post(Task task) override {
    std::unique_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    lock.unlock();
    eventfd_write(fd(), 1);
  }

  void deliver() override {
    std::unique_lock lock(mutex_);
    auto tasks = std::exchange(tasks_, {});
    lock.unlock();
    for (auto& task : tasks) task();
  }

 private:
  void on_events(std::uint32_t /*events*/) override { deliver(); }

  std::mutex mutex_;
  std::vector<Task> tasks_;
};

}  // namespace

bool Mailbox::available() {
  return true;
}

std::unique_ptr<Mailbox> Mailbox::open(Loop& loop) {
  os::Descriptor counter(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
  if (!counter) return nullptr;
  auto mailbox = std::make_unique<EventMailbox>(loop, std::move(counter));
  if (mailbox->start_watching(EPOLLIN)) return nullptr;
  return mailbox;
}

}  // namespace towline::event
