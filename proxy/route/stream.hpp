#pragma once

#include <cstdint>
#include <memory>

#include "proxy/io/listener.hpp"
#include "proxy/pump/pump.hpp"
#include "proxy/route/farewells.hpp"
#include "proxy/route/opening.hpp"
#include "proxy/route/port.hpp"

namespace towline::route {

struct Traffic {
  std::uint64_t to_target = 0;
  std::uint64_t to_client = 0;
  std::uint64_t spliced = 0;
};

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

  Stream(Owner& owner, Port& port, io::Listener::Client client);

  void start();
  // The relay is stopping, so a target that is not there yet will not be waited for.
  void stop_holding();
  // The relay has stopped.
  void cut() { close("cut at shutdown"); }

 private:
  void on_opened(Opening::Handover handover) override;
  void on_not_opened(Opening::Failure failure) override;
  void on_pump_done(pump::Outcome outcome) override;
  void close(std::string_view how, bool clean = false);
  [[nodiscard]] Traffic traffic() const;

  Owner& owner_;
  Port& port_;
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
