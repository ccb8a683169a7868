#include "proxy/event/keyboard.hpp"

#include <array>

#include "proxy/event/handle.hpp"
#include "proxy/os/process.hpp"

namespace towline::event {

struct Keyboard::State {
  std::function<void(char)> on_key;
  Handle<uv_tty_t> terminal;
  std::array<char, 64> buffer{};
};

Keyboard::Keyboard(Loop& loop, std::function<void(char)> on_key) : state_(std::make_unique<State>()) {
  if (!os::has_keyboard()) return;
  state_->on_key = std::move(on_key);
  int status = 0;
  auto& terminal = state_->terminal;
  terminal =
      make_handle<uv_tty_t>(state_.get(), status, [&](uv_tty_t* tty) { return uv_tty_init(loop.uv(), tty, 0, 1); });
  if (!terminal || uv_tty_set_mode(terminal.get(), UV_TTY_MODE_RAW) != 0) return;
  const auto lend = [](uv_handle_t* handle, std::size_t /*suggested*/, uv_buf_t* buffer) {
    auto& storage = static_cast<State*>(handle->data)->buffer;
    *buffer = uv_buf_init(storage.data(), static_cast<unsigned>(storage.size()));
  };
  uv_read_start(as_stream(terminal.get()), lend, [](uv_stream_t* stream, ssize_t count, const uv_buf_t* buffer) {
    const auto* state = static_cast<State*>(stream->data);
    for (ssize_t i = 0; state != nullptr && i < count; ++i) state->on_key(buffer->base[i]);
  });
}

Keyboard::~Keyboard() {
  if (!state_->terminal) return;
  uv_read_stop(as_stream(state_->terminal.get()));
  uv_tty_set_mode(state_->terminal.get(), UV_TTY_MODE_NORMAL);
}

}  // namespace towline::event
