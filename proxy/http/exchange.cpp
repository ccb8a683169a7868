#include "proxy/http/exchange.hpp"

#include <fmt/core.h>

#include <array>

#include "proxy/event/timer.hpp"

namespace towline::http {
namespace {

using Stage = Outcome::Stage;

class Fetch final : io::Observer {
 public:
  Fetch(io::Loop& loop, std::unique_ptr<io::Socket> socket, const Call& call)
      : loop_(loop), exchange_(std::move(socket), call, *this), deadline_(loop, [this] {
          exchange_.give_up(io::Error::timed_out(), io::Error::timed_out().text());
          loop_.stop();
        }) {}

  Outcome perform(Duration limit) {
    deadline_.start(limit);
    loop_.run();
    // A server logs a reset. But after a failure, a relay that still holds this client is to let go of it.
    if (const auto socket = exchange_.release(); exchange_.outcome().done()) {
      socket->end_writing();
      socket->reset_on_close(false);
    }
    return exchange_.outcome();
  }

 private:
  void on_ready() override {
    if (exchange_.advance()) loop_.stop();
  }

  io::Loop& loop_;
  Exchange exchange_;
  io::Timer deadline_;
};

Outcome not_dialled(io::Error error) {
  Outcome outcome;
  outcome.error = error;
  outcome.reason = error.text();
  return outcome;
}

}  // namespace

Exchange::Exchange(std::unique_ptr<io::Socket> dialled, Call call, io::Observer& observer)
    : socket_(std::move(dialled)), call_(std::move(call)), observer_(observer) {
  socket_->observe(observer);
  request_.append(call_.request);
}

bool Exchange::advance() {
  if (outcome_.done() || outcome_.error) return true;
  if (outcome_.stage == Stage::connecting && socket_->connected()) {
    auto tls = std::make_unique<tls::TlsSocket>(call_.tls, call_.server, call_.request.empty() ? "h2" : "http/1.1",
                                                std::move(socket_));
    tls->observe(observer_);
    tls_ = tls.get();
    socket_ = std::move(tls);
    outcome_.stage = Stage::shaking_hands;
  }
  if (outcome_.stage == Stage::shaking_hands && shake_hands())
    outcome_.stage = call_.request.empty() ? Stage::done : Stage::asking;
  if (outcome_.stage == Stage::asking && ask()) outcome_.stage = Stage::done;
  if (!outcome_.done() && socket_->error()) give_up(socket_->error(), socket_->refusal());
  return outcome_.done() || outcome_.error;
}

void Exchange::give_up(io::Error error, std::string_view reason) {
  if (outcome_.done() || outcome_.error) return;
  outcome_.error = error;
  outcome_.reason = reason;
}

bool Exchange::shake_hands() {
  const bool shaken = tls_->shake_hands();
  outcome_.heard = tls_->arrivals() > 0;
  outcome_.certificate = tls_->certificate();
  outcome_.distrusted = !tls_->distrust().empty();
  if (outcome_.distrusted)
    give_up(io::Error::protocol(), fmt::format("its certificate is refused: {}", tls_->distrust()));
  return shaken;
}

bool Exchange::ask() {
  using State = ResponseReader::State;
  request_.flush(*socket_);
  std::array<char, 4096> buffer{};
  auto state = State::partial;
  while (state == State::partial) {
    const auto result = socket_->read(buffer);
    if (result.status == io::Transfer::blocked || result.status == io::Transfer::failed) return false;
    std::string_view bytes(buffer.data(), result.bytes);
    state = bytes.empty() ? reader_.finish() : reader_.feed(bytes);
    if (result.bytes == 0) break;
    if (state == State::complete) unread_ = bytes;
  }
  if (state == State::partial) give_up(io::Error::reset(), "it closed the connection");
  if (state == State::malformed) give_up(io::Error::protocol(), "its answer is not HTTP");
  if (state == State::too_large) give_up(io::Error::protocol(), "its answer is larger than 4 MiB");
  outcome_.response = reader_.take();
  return state == State::complete;
}

Outcome fetch(const Call& call, Duration limit) {
  const auto loop = io::Loop::create();
  if (!loop) return not_dialled(io::Error::out_of_memory());
  auto socket = io::Socket::connect(**loop, call.to);
  if (!socket) return not_dialled(socket.error());
  return Fetch(**loop, std::move(*socket), call).perform(limit);
}

}  // namespace towline::http
