#include "proxy/net/local_socket.hpp"

#include <array>
#include <list>

#include "proxy/event/handle.hpp"

namespace towline::io {
namespace {

constexpr std::size_t kMostAskers = 32;
constexpr std::size_t kLongestRequest = 64;

class PipeServer final : public LocalServer {
 public:
  PipeServer(Loop& loop, Handler handler) : loop_(loop), handler_(std::move(handler)) {}

  Error listen(const std::string& name) {
    int status = 0;
    pipe_ = make_pipe(this, status);
    if (!pipe_) return Error::from_uv(status);
    if (const auto error = bind_local(pipe_.get(), name)) return error;
    return Error::from_uv(uv_listen(as_stream(pipe_.get()), kMostAskers, [](uv_stream_t* stream, int result) {
      if (stream->data != nullptr && result == 0) static_cast<PipeServer*>(stream->data)->accept();
    }));
  }

 private:
  struct Asker {
    PipeServer* server = nullptr;
    Handle<uv_pipe_t> pipe;
    std::string request;
    std::array<char, kLongestRequest> buffer{};
    std::weak_ptr<Asker> self;
  };

  struct Answer {
    uv_write_t write{};
    std::string text;
    std::weak_ptr<Asker> asker;
  };

  Handle<uv_pipe_t> make_pipe(void* owner, int& status) {
    return make_handle<uv_pipe_t>(owner, status, [this](uv_pipe_t* pipe) { return uv_pipe_init(loop_.uv(), pipe, 0); });
  }

  void accept() {
    auto asker = std::make_shared<Asker>();
    int status = 0;
    asker->server = this;
    asker->self = asker;
    asker->pipe = make_pipe(asker.get(), status);
    auto* stream = as_stream(asker->pipe.get());
    if (stream == nullptr || uv_accept(as_stream(pipe_.get()), stream) != 0 || !may_use_local(asker->pipe.get()))
      return;
    if (askers_.size() >= kMostAskers) askers_.pop_front();
    askers_.push_back(std::move(asker));
    const auto lend = [](uv_handle_t* handle, std::size_t /*suggested*/, uv_buf_t* buffer) {
      *buffer = uv_buf_init(static_cast<Asker*>(handle->data)->buffer.data(), kLongestRequest);
    };
    uv_read_start(stream, lend, on_read);
  }

  static void on_read(uv_stream_t* stream, ssize_t count, const uv_buf_t* buffer) {
    auto* asker = static_cast<Asker*>(stream->data);
    if (asker == nullptr) return;
    if (count > 0) asker->request.append(buffer->base, static_cast<std::size_t>(count));
    if (count < 0 || asker->request.size() > kLongestRequest) {
      drop(asker->self);
    } else if (const auto end = asker->request.find('\n'); end != std::string::npos) {
      uv_read_stop(stream);
      asker->server->handler_(asker->request.substr(0, end),
                              [weak = asker->self](std::string text) { answer(weak, std::move(text)); });
    }
  }

  static void answer(const std::weak_ptr<Asker>& weak, std::string text) {
    const auto asker = weak.lock();
    if (!asker) return;
    auto owned = std::make_unique<Answer>(uv_write_t{}, std::move(text), weak);
    owned->write.data = owned.get();
    const auto bytes = uv_buf_init(owned->text.data(), static_cast<unsigned>(owned->text.size()));
    const auto written = [](uv_write_t* write, int /*status*/) {
      drop(std::unique_ptr<Answer>(static_cast<Answer*>(write->data))->asker);
    };
    if (uv_write(&owned->write, as_stream(asker->pipe.get()), &bytes, 1, written) == 0) {
      std::ignore = owned.release();
    } else {
      drop(weak);
    }
  }

  static void drop(const std::weak_ptr<Asker>& weak) {
    if (const auto asker = weak.lock()) asker->server->askers_.remove(asker);
  }

  Loop& loop_;
  Handler handler_;
  Handle<uv_pipe_t> pipe_;
  std::list<std::shared_ptr<Asker>> askers_;
};

}  // namespace

std::expected<std::unique_ptr<LocalServer>, Error> LocalServer::open(Loop& loop, const std::string& name,
                                                                     Handler handler) {
  auto server = std::make_unique<PipeServer>(loop, std::move(handler));
  if (const auto error = server->listen(name)) return std::unexpected(error);
  return server;
}

}  // namespace towline::io
