#include <sys/eventfd.h>

#include "proxy/event/handle.hpp"
#include "proxy/event/mailbox.hpp"
#include "proxy/os/descriptor_linux.hpp"

namespace towline::event {
namespace {

// With uv_async_t, the loop would spin until a preempted sender has finished its call.
struct EventMailbox final : Mailbox {
  void wake() override { eventfd_write(counter.get(), 1); }
  void close() override { watcher.reset(); }

  static void on_readable(uv_poll_t* handle, int /*status*/, int /*events*/) {
    auto& self = *static_cast<EventMailbox*>(handle->data);
    eventfd_t count = 0;
    eventfd_read(self.counter.get(), &count);
    self.deliver();
  }

  os::Descriptor counter{eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)};
  Handle<uv_poll_t> watcher;
};

}  // namespace

std::expected<std::shared_ptr<Mailbox>, Error> Mailbox::open(uv_loop_s* loop) {
  auto mailbox = std::make_shared<EventMailbox>();
  if (!mailbox->counter) return std::unexpected(os::last_error());
  int status = 0;
  mailbox->watcher = make_handle<uv_poll_t>(
      mailbox.get(), status, [&](uv_poll_t* handle) { return uv_poll_init(loop, handle, mailbox->counter.get()); });
  if (status == 0) status = uv_poll_start(mailbox->watcher.get(), UV_READABLE, EventMailbox::on_readable);
  if (status != 0) return std::unexpected(Error::from_uv(status));
  return mailbox;
}

}  // namespace towline::event
