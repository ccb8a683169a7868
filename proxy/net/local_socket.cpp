#include "proxy/net/local_socket.hpp"

#include <array>
#include <list>

#include "proxy/event/handle.hpp"

namespace towline::net {
namespace {

constexpr std::size_t kMaxClients = 32;
constexpr std::size_t kMaxRequest = std::size_t{128} * 1024;
constexpr std::size_t kRequestPiece = 512;

class PipeServer final : public LocalServer {
 public:
  PipeServer(event::Loop& loop, Handler handler) : loop_(loop), handler_(std::move(handler)) {}

  [[nodiscard]] std::optional<std::uint32_t> descriptor() const override { return descriptor_of_local(pipe_.get()); }

  Error listen(const std::string& name, int inherited) {
    int status = 0;
    pipe_ = make_pipe(this, status);
    if (!pipe_) return Error::from_uv(status);
    if (const auto error =
            inherited < 0 ? bind_local(pipe_.get(), name) : Error::from_uv(uv_pipe_open(pipe_.get(), inherited)))
      return error;
    return Error::from_uv(uv_listen(event::as_stream(pipe_.get()), kMaxClients, [](uv_stream_t* stream, int result) {
      if (stream->data != nullptr && result == 0) static_cast<PipeServer*>(stream->data)->accept();
    }));
  }

 private:
  struct Client {
    PipeServer* server = nullptr;
    event::Handle<uv_pipe_t> pipe;
    std::string request;
    std::array<char, kRequestPiece> buffer{};
    std::weak_ptr<Client> self;
  };

  struct Answer {
    uv_write_t write{};
    std::string text;
    std::weak_ptr<Client> client;
  };

  event::Handle<uv_pipe_t> make_pipe(void* owner, int& status) {
    return event::make_handle<uv_pipe_t>(owner, status,
                                         [this](uv_pipe_t* pipe) { return uv_pipe_init(loop_.uv(), pipe, 0); });
  }

  void accept() {
    auto client = std::make_shared<Client>();
    int status = 0;
    client->server = this;
    client->self = client;
    client->pipe = make_pipe(client.get(), status);
    auto* stream = event::as_stream(client->pipe.get());
    if (stream == nullptr || uv_accept(event::as_stream(pipe_.get()), stream) != 0 ||
        !may_use_local(client->pipe.get()))
      return;
    if (clients_.size() >= kMaxClients) clients_.pop_front();
    clients_.push_back(std::move(client));
    const auto lend = [](uv_handle_t* handle, std::size_t /*suggested*/, uv_buf_t* buffer) {
      *buffer = uv_buf_init(static_cast<Client*>(handle->data)->buffer.data(), kRequestPiece);
    };
    uv_read_start(stream, lend, on_read);
  }

  static void on_read(uv_stream_t* stream, ssize_t count, const uv_buf_t* buffer) {
    auto* client = static_cast<Client*>(stream->data);
    if (client == nullptr) return;
    if (count > 0) client->request.append(buffer->base, static_cast<std::size_t>(count));
    if (count < 0 || client->request.size() > kMaxRequest) {
      drop(client->self);
    } else if (const auto end = client->request.find('\n'); end != std::string::npos) {
      uv_read_stop(stream);
      client->server->handler_(client->request.substr(0, end),
                               [weak = client->self](std::string text) { answer(weak, std::move(text)); });
    }
  }

  static void answer(const std::weak_ptr<Client>& weak, std::string text) {
    const auto client = weak.lock();
    if (!client) return;
    auto owned = std::make_unique<Answer>(uv_write_t{}, std::move(text), weak);
    owned->write.data = owned.get();
    const auto bytes = uv_buf_init(owned->text.data(), static_cast<unsigned>(owned->text.size()));
    const auto written = [](uv_write_t* write, int /*status*/) {
      drop(std::unique_ptr<Answer>(static_cast<Answer*>(write->data))->client);
    };
    if (uv_write(&owned->write, event::as_stream(client->pipe.get()), &bytes, 1, written) == 0) {
      std::ignore = owned.release();
    } else {
      drop(weak);
    }
  }

  static void drop(const std::weak_ptr<Client>& weak) {
    if (const auto client = weak.lock()) client->server->clients_.remove(client);
  }

  event::Loop& loop_;
  Handler handler_;
  event::Handle<uv_pipe_t> pipe_;
  std::list<std::shared_ptr<Client>> clients_;
};

}  // namespace

std::expected<std::unique_ptr<LocalServer>, Error> LocalServer::open(event::Loop& loop, const std::string& name,
                                                                     int inherited, Handler handler) {
  auto server = std::make_unique<PipeServer>(loop, std::move(handler));
  if (const auto error = server->listen(name, inherited)) return std::unexpected(error);
  return server;
}

}  // namespace towline::net
