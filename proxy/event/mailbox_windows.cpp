#include <mutex>

#include "proxy/event/handle.hpp"
#include "proxy/event/mailbox.hpp"

namespace towline::event {
namespace {

struct AsyncMailbox final : Mailbox {
  void wake() override {
    const std::scoped_lock lock(closing);
    if (handle) uv_async_send(handle.get());
  }
  void close() override {
    const std::scoped_lock lock(closing);
    handle.reset();
  }

  static void on_woken(uv_async_t* woken) { static_cast<AsyncMailbox*>(woken->data)->deliver(); }

  std::mutex closing;
  Handle<uv_async_t> handle;
};

}  // namespace

std::expected<std::shared_ptr<Mailbox>, Error> Mailbox::open(uv_loop_s* loop) {
  auto mailbox = std::make_shared<AsyncMailbox>();
  int status = 0;
  mailbox->handle = make_handle<uv_async_t>(
      mailbox.get(), status, [&](uv_async_t* handle) { return uv_async_init(loop, handle, AsyncMailbox::on_woken); });
  if (status != 0) return std::unexpected(Error::from_uv(status));
  return mailbox;
}

}  // namespace towline::event
