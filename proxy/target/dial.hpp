#pragma once

#include <memory>
#include <vector>

#include "proxy/io/socket.hpp"
#include "proxy/io/timer.hpp"
#include "proxy/target/pool.hpp"

namespace towline::target {

// Finds a connection for one client. A round tries every address of the pool, without waiting out a silent one;
// rounds repeat until `hold` is over. The first round is always finished.
class Dial final : io::Observer {
 public:
  class Owner {
   public:
    // Both can come from within start() or redial(). The Dial must outlive them.
    virtual void on_dialled(std::unique_ptr<io::Socket> socket) = 0;
    virtual void on_dial_failed() = 0;

   protected:
    ~Owner() = default;
  };

  Dial(io::Loop& loop, Pool& pool, Duration hold, Owner& owner);

  void start();
  // The target that was dialled has hung up without a byte: go on with the next one.
  void redial();
  // The target that was dialled has sent a byte.
  void confirm() const;
  // Makes the hold end now.
  void stop_holding();
  void cancel();

  // Valid after on_dialled().
  [[nodiscard]] const Candidate& chosen() const { return candidates_[next_ - 1]; }

 private:
  struct Attempt {
    std::unique_ptr<io::Socket> socket;
    std::size_t candidate = 0;
  };

  void on_ready() override;
  void on_timer();
  void advance();
  bool attempt(std::size_t index);
  void win(Attempt winner);
  void end_round();
  void wait(Duration delay);
  void note_failure(std::size_t index, std::string_view reason) const;
  [[nodiscard]] bool out_of_time() const { return tried_all_ && loop_.now() >= deadline_; }

  io::Loop& loop_;
  Pool& pool_;
  Owner& owner_;
  io::Timer timer_;
  Duration started_;
  Duration deadline_;
  Duration pause_;
  std::vector<Candidate> candidates_;
  std::vector<Attempt> attempts_;
  std::size_t next_ = 0;
  bool tried_all_ = false;
};

}  // namespace towline::target
