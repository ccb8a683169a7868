#pragma once

#include "proxy/tunnel/protocol/tunnel_stream.hpp"

namespace towline::tunnel {

// A Lane as its user sees it: a socket like any other, so that holding, replay and the pump work through a tunnel
// as they do without one.
class LaneSocket final : public io::Socket {
 public:
  explicit LaneSocket(Lane& lane) : lane_(&lane) {
    set_connected();
    reset_on_close(true);
  }
  ~LaneSocket() override {
    if (lane_ != nullptr) lane_->close(resets());
  }

  io::Transfer read(std::span<char> buffer) override { return lane_ != nullptr ? lane_->read(buffer) : kFailed; }
  io::Transfer write(std::span<const char> bytes) override { return error() ? kFailed : lane_->write(bytes); }
  void end_writing() override {
    if (!error()) lane_->raise(Status::ended);
  }
  [[nodiscard]] std::size_t unsent() const override { return error() ? 0 : lane_->ledger_.unacknowledged(); }
  void yield() override {
    if (lane_ != nullptr) lane_->yield();
  }
  [[nodiscard]] bool resets_in_order() const override { return true; }

  [[nodiscard]] Reach reach() const override { return reach_; }
  [[nodiscard]] std::string_view refusal() const override { return refusal_; }
  void note_reached() override {
    if (lane_ != nullptr) lane_->raise(Status::reached);
  }

  [[nodiscard]] bool can_splice_into() const override { return lane_ != nullptr && lane_->can_splice_into(); }
  [[nodiscard]] bool can_splice_from() const override { return !error() && lane_->can_splice_from(); }
  io::Transfer splice_into(int pipe, std::size_t most) override { return lane_->splice_into(pipe, most); }
  io::Transfer splice_from(io::Pipe& pipe, std::size_t most) override {
    return error() ? kFailed : lane_->splice_from(pipe, most);
  }

 private:
  friend class Lane;

  static constexpr io::Transfer kFailed{.status = io::Transfer::failed};

  void apply_linger(bool /*reset*/) override {}

  Lane* lane_;  // null only after a failure
  std::string refusal_;
  Reach reach_ = Reach::reached;
};

}  // namespace towline::tunnel
