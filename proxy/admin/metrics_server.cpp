#include "proxy/admin/metrics_server.hpp"

#include <algorithm>
#include <array>

#include "proxy/admin/metrics.hpp"
#include "proxy/base/text.hpp"

namespace towline::admin {
namespace {

constexpr std::chrono::seconds kScraperLimit{10};
constexpr std::size_t kMaxRequest = 8192;
constexpr std::string_view kPlainText = "text/plain; charset=utf-8";

}  // namespace

MetricsServer::MetricsServer(event::Loop& loop, const target::LocalAddresses& local_addresses,
                             std::function<Snapshot(bool)> take_snapshot)
    : loop_(loop),
      local_addresses_(local_addresses),
      take_snapshot_(std::move(take_snapshot)),
      refusal_log_(loop),
      renderer_(loop) {}

Result<void> MetricsServer::listen(route::ListenerRegistry& registry, const config::ListenConfig& at) {
  auto opened =
      registry.open_all(at, {.on_client = [this](net::Listener::Client client) { on_client(std::move(client)); }});
  if (!opened) return std::unexpected(opened.error());
  acceptors_ = std::move(*opened);
  log::info("/metrics, /healthz and /readyz are at {}, for private peers and this host",
            route::endpoints_text(acceptors_));
  return {};
}

void MetricsServer::on_client(net::Listener::Client client) {
  // A kubelet probes a pod on the host's network from the node's own address, which may be a public one.
  if (const auto& peer = client.peer.address;
      !peer.is_private() && peer != client.dialled && !local_addresses_.owns(peer)) {
    refusal_log_.write(
        log::Level::warning,
        fmt::format("refused {} on the metrics' port, which is for private peers and this host; to admit "
                    "it, relay another port to that one, with `allow`",
                    peer.text()));
    return;
  }
  if (scrapers_.size() >= kMaxScrapers) scrapers_.front().close();
  scrapers_.emplace_back(*this, std::move(client.socket));
}

// Renders /metrics off the loop, since a thousand routes make megabytes of text. Requests that arrive meanwhile share
// the next rendering.
void MetricsServer::render() {
  if (renderer_.running() || std::ranges::count(scrapers_, renderings_ + 1, &Scraper::awaited_rendering) == 0) return;
  ++renderings_;
  const auto done = [this](const std::string& text) {
    for (auto& scraper : scrapers_) {
      if (scraper.awaited_rendering == renderings_)
        scraper.send(text.empty() ? 503 : 200, "text/plain; version=0.0.4; charset=utf-8", text);
    }
    render();
  };
  if (!renderer_.start([snapshot = take_snapshot_(false)] { return metrics_text(snapshot); }, done)) done("");
}

MetricsServer::Scraper::Scraper(MetricsServer& server, std::unique_ptr<net::Socket> socket)
    : server_(server), socket_(std::move(socket)), deadline_(server.loop_, [this] { close(); }) {
  socket_->set_callbacks(*this);
  socket_->yield();
  deadline_.start(kScraperLimit);
}

void MetricsServer::Scraper::close() {
  deadline_.stop();
  socket_.reset();
  server_.loop_.deferred_delete(server_.scrapers_, *this);
}

void MetricsServer::Scraper::on_ready() {
  std::array<char, 2048> piece{};
  while (!input_ended_ && received_.size() <= kMaxRequest) {
    const auto result = socket_->read(piece);
    if (result.status == net::IoResult::blocked) break;
    input_ended_ = result.status != net::IoResult::moved;
    received_.append(piece.data(), result.bytes);
  }
  if (!request_) {
    request_ = received_.size() > kMaxRequest ? http::Request() : http::parse_request(received_);
    if (request_) answer(*request_);
  }
  const bool sent = answered_ && response_.flush(*socket_);
  if (sent) {
    socket_->shutdown_write();
    socket_->reset_on_close(false);
  }
  if (socket_->error() || (input_ended_ && (sent || !request_))) close();
}

void MetricsServer::Scraper::answer(const http::Request& request) {
  if (request.path == "/metrics") {
    awaited_rendering = server_.renderings_ + 1;
    server_.render();
  } else if (request.path == "/healthz") {
    send(200, kPlainText, "ok\n");
  } else if (request.path == "/readyz") {
    const auto why = server_.take_snapshot_(true).why_not_ready;
    send(why.empty() ? 200 : 503, kPlainText, why.empty() ? "ok\n" : printable(why) + "\n");
  } else {
    send(request.path.empty() ? 400 : 404, kPlainText, "GET /metrics, /healthz or /readyz\n");
  }
}

void MetricsServer::Scraper::send(int status, std::string_view type, std::string_view body) {
  if (!request_) return;
  response_.append(http::response_to(*request_, status, type, body));
  answered_ = true;
  socket_->yield();
}

}  // namespace towline::admin
