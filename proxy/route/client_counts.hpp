#pragma once

#include <map>
#include <memory>

#include "proxy/base/ip.hpp"

namespace towline::route {

// Counts what each client has of something that all clients share. A client is one address; outside the private ranges
// it is an IPv6 /64, since one host can use any address in that.
class ClientCounts {
  using Counts = std::map<IpAddress, std::size_t>;

 public:
  // Counts against its client while it lives, which may be longer than the ClientCounts does.
  class Unit {
   public:
    Unit(const ClientCounts& owner, const IpAddress& peer);
    Unit(const Unit&) = delete;
    Unit& operator=(const Unit&) = delete;
    ~Unit();

    // How many its client has, with this one.
    [[nodiscard]] std::size_t count() const { return entry_->second; }
    [[nodiscard]] const IpAddress& client() const { return entry_->first; }

   private:
    std::shared_ptr<Counts> counts_;
    Counts::iterator entry_;
  };

  using Share = std::shared_ptr<Unit>;

  static IpAddress client_of(const IpAddress& peer);

  [[nodiscard]] std::size_t count(const IpAddress& peer) const;
  [[nodiscard]] Share take(const IpAddress& peer) { return std::make_shared<Unit>(*this, peer); }

 private:
  std::shared_ptr<Counts> counts_ = std::make_shared<Counts>();
};

// What one client outside the private ranges may have of `all`, unless max_per_client is set.
constexpr std::size_t default_share(std::size_t all) {
  return all < 4 ? 1 : all / 4;
}

}  // namespace towline::route
