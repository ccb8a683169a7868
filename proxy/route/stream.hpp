#pragma once

#include <cstdint>
#include <memory>

#include "proxy/net/listener.hpp"
#include "proxy/pump/pump.hpp"
#include "proxy/route/connecting.hpp"
#include "proxy/route/lingering_close.hpp"
#include "proxy/route/route_port.hpp"

namespace towline::route {

// One admitted client, from accept to close: first an Opening, then a Pump. It owns both sockets, and decides how
// each is closed.
class Stream final : Opening::Owner, pump::Pump::Owner {
 public:
  class Owner {
   public:
    // The Stream must outlive this call.
    virtual void on_stream_closed(Stream& stream, const Traffic& traffic) = 0;
    virtual pump::Workspace& workspace() = 0;
    virtual Farewells& farewells() = 0;

   protected:
    ~Owner() = default;
  };

  Stream(Owner& owner, std::shared_ptr<Port> port, io::Listener::Client client);

  void start(const target::Caller& caller);
  // The relay is stopping, so a target that is not there yet will not be waited for.
  void stop_holding();
  void cut(std::string_view why) { close(why); }
  // Gives up on a silent target for another, if that loses nothing.
  bool move_on() { return opening_ && opening_->move_on(); }

  [[nodiscard]] const Port& port() const { return *port_; }
  [[nodiscard]] const config::Endpoint& peer() const { return peer_; }
  [[nodiscard]] bool held() const { return opening_ && opening_->held(); }
  [[nodiscard]] bool uses(const target::Candidate& candidate) const {
    return opening_ ? opening_->uses(candidate) : chosen_ == candidate;
  }
  [[nodiscard]] Traffic traffic() const;

 private:
  void on_opened(Opening::Handover handover) override;
  void on_not_opened(Opening::Failure failure) override;
  void on_pump_done(pump::Outcome outcome) override;
  void close(std::string_view how, bool clean = false);

  Owner& owner_;
  std::shared_ptr<Port> port_;
  config::Endpoint peer_;
  target::Candidate chosen_;
  Duration accepted_at_;
  std::size_t sent_while_opening_ = 0;
  tls::HelloScanner hello_;
  bool stopping_ = false;
  std::unique_ptr<io::Socket> client_;
  std::unique_ptr<io::Socket> target_;
  std::unique_ptr<Opening> opening_;
  std::unique_ptr<pump::Pump> pump_;
};

}  // namespace towline::route
