#pragma once

#include <cstdint>
#include <span>

#include "proxy/base/memory.hpp"
#include "proxy/net/socket.hpp"
#include "proxy/pump/pipe_pool.hpp"

namespace towline::pump {

struct SavedDirection;

// What a flow may use in one iteration of a loop.
struct Turn {
  PipePool& pipes;
  std::span<char> buffer;
  // A system call cannot be interrupted, so its size is what others on that core may have to wait for.
  std::size_t largest_splice = net::Pipe::kCapacity;
};

// One direction of a stream. It copies while reads are small, splices while they are large, and reads nothing
// until the last read has been written. Once the sink has failed, it drops what it reads.
class Direction {
 public:
  enum class State : std::uint8_t {
    open,
    ended,      // the source's FIN has been passed on
    broken,     // the source failed, and all that came before has been written
    no_memory,  // bytes were lost, because the backlog could not be allocated
  };

  Direction(net::Socket& source, net::Socket& sink)
      : source_(source), sink_(sink), fast_source_(source.fast_path()), fast_sink_(sink.fast_path()) {}

  // Writes bytes that the caller has read from the source, and keeps what the sink cannot take yet.
  void deliver(std::span<const char> bytes);
  // Moves bytes from source to sink, up to a fair share for one iteration of the loop.
  void run(const Turn& turn);

  // Moves bytes that wait in a pipe to the backlog. Returns false, and changes nothing, when out of memory.
  bool leave_pipe();
  // Call leave_pipe() first.
  [[nodiscard]] SavedDirection save() const;
  // Restores all but the backlog, which the caller passes to deliver().
  void restore(const SavedDirection& saved);

  // The bytes that have been read, and that the sink has not taken yet.
  [[nodiscard]] std::size_t waiting() const { return backlog_.size() + (pipe_ ? pipe_->size() : 0); }
  // Whether the reads have lately been large.
  [[nodiscard]] bool large() const { return small_reads_to_copy_ > 0; }
  // How many bytes have come in large reads.
  [[nodiscard]] std::uint64_t bulk() const { return bulk_; }
  // Whether the last run() was put off, because other streams had the bulk turn.
  [[nodiscard]] bool awaits_turn() const { return awaits_turn_; }
  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] std::uint64_t written() const { return written_; }
  [[nodiscard]] std::uint64_t spliced() const { return spliced_; }

 private:
  [[nodiscard]] bool has_bulk() const;
  bool claim_bulk_turn();
  bool flush();
  std::size_t splice_once(const Turn& turn);
  std::size_t copy_once(std::span<char> buffer);
  bool write_all(std::span<const char>& bytes);
  void adapt(std::size_t read_size);

  net::Socket& source_;
  net::Socket& sink_;
  net::FastPath* fast_source_;  // null if the socket has none
  net::FastPath* fast_sink_;
  memory::Block backlog_storage_;
  std::span<const char> backlog_;
  PipePool::Lease pipe_;
  std::uint64_t written_ = 0;
  std::uint64_t spliced_ = 0;
  std::uint64_t bulk_ = 0;
  bool awaits_turn_ = false;
  std::uint8_t small_reads_to_copy_ = 0;  // small reads left until splicing stops; zero while copying
  State state_ = State::open;
};

struct SavedDirection {
  static auto fields(auto& r) { return std::tie(r.state, r.written, r.spliced, r.backlog); }

  Direction::State state = Direction::State::open;
  std::uint64_t written = 0;
  std::uint64_t spliced = 0;
  std::string backlog;
};

}  // namespace towline::pump
