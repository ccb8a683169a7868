#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "config/tunnel.hpp"
#include "proxy/target/client_info.hpp"
#include "proxy/tunnel/protocol/window.hpp"
#include "tls/crypto.hpp"

// The wire format of the tunnel protocol, as docs/internals/protocol.md specifies it.
namespace towline::tunnel {

constexpr std::uint16_t kVersion = 1;
constexpr const char* kWebSocketProtocol = "towline";
constexpr std::size_t kMaxFrame = std::size_t{16} * 1024;

using StreamId = std::uint64_t;
using FlowId = std::uint64_t;
using LinkId = std::uint64_t;

// What an end can do, as bits in its Login or Welcome: the shared link, and datagrams. A peer must have both.
constexpr std::uint32_t kCapabilities = 0b11;
constexpr bool is_capable(std::uint32_t capabilities) {
  return (capabilities & kCapabilities) == kCapabilities;
}

// In a Status, says that the stream's bytes go in Data frames on the control link.
constexpr LinkId kSharedLink = ~LinkId{0};

// The first bytes of every link, each way. Its layout is the same in every version.
struct Preamble {
  static constexpr std::size_t kSize = 26;
  static auto fields(auto& p) { return std::tie(p.kind, p.version, p.value); }
  enum Kind : std::uint8_t { control = 1, data = 2 };

  // Returns nullopt if the kSize bytes are not a towline preamble.
  static std::optional<Preamble> decode(std::string_view bytes);
  [[nodiscard]] std::string encode() const;

  std::uint8_t kind = control;
  std::uint16_t version = kVersion;
  tls::Secret value{};  // on a data link the agent's ticket, or the gateway's nonce
};

// Each frame has its number, kType, and lists its fields() in the order in which they are sent. Fields that were added
// later follow as optional_fields(): an older peer leaves them out, and they then keep their defaults.

// Stands for any type that this version does not know.
struct UnknownFrame {
  static constexpr std::uint8_t kType = 0;
  static auto fields(auto& /*f*/) { return std::tie(); }
};

// The agent's first frame on a control link.
struct Login {
  static constexpr std::uint8_t kType = 1;
  static auto fields(auto& f) { return std::tie(f.process, f.secret, f.window, f.encrypt, f.ports); }
  static auto optional_fields(auto& f) { return std::tie(f.capabilities, f.version, f.udp_ports); }

  tls::Secret process{};
  std::string secret;  // the token's secret; empty once the agent knows that it is enrolled
  std::uint32_t window = 0;
  config::Encryption encrypt = config::Encryption::never;
  std::vector<std::uint16_t> ports;
  std::uint32_t capabilities = 0;
  std::string version;  // the program's
  std::vector<std::uint16_t> udp_ports;
};

// Answers a Login, and is repeated after each reload.
struct Welcome {
  static constexpr std::uint8_t kType = 2;
  static auto fields(auto& f) { return std::tie(f.session, f.window, f.network, f.listeners); }
  static auto optional_fields(auto& f) { return std::tie(f.marker, f.capabilities); }

  tls::Secret session{};
  std::uint32_t window = 0;
  // Identifies the gateway's network stack. An agent on the same stack must not dial `listeners`: that would loop.
  tls::Digest network{};
  std::vector<Endpoint> listeners;
  tls::Secret marker{};  // names the gateway's NetworkMarker
  std::uint32_t capabilities = 0;
};

// The last frame on a control link. It ends the session and resets all its streams.
struct Goodbye {
  static constexpr std::uint8_t kType = 3;
  static auto fields(auto& f) { return std::tie(f.cause, f.reason); }

  enum Cause : std::uint8_t { stopping, not_enrolled, replaced, try_later };

  std::uint8_t cause = stopping;
  std::string reason;
};

struct Ping {
  static constexpr std::uint8_t kType = 4;
  static auto fields(auto& f) { return std::tie(f.stamp); }

  std::uint64_t stamp = 0;
};

struct Pong {
  static constexpr std::uint8_t kType = 5;
  static auto fields(auto& f) { return std::tie(f.stamp); }

  std::uint64_t stamp = 0;
};

// Asks the agent to dial a new data link, for a stream that has turned busy.
struct Ticket {
  static constexpr std::uint8_t kType = 6;
  static auto fields(auto& f) { return std::tie(f.link, f.value, f.encrypted); }

  LinkId link = 0;
  tls::Secret value{};
  bool encrypted = false;  // TLS from its first byte
};

struct Claim {
  static constexpr std::uint8_t kType = 7;
  static auto fields(auto& f) { return std::tie(f.link, f.nonce); }

  LinkId link = 0;
  tls::Secret nonce{};
};

struct Discard {
  static constexpr std::uint8_t kType = 8;
  static auto fields(auto& f) { return std::tie(f.link); }

  LinkId link = 0;
};

struct Open {
  static constexpr std::uint8_t kType = 9;
  static auto fields(auto& f) { return std::tie(f.stream, f.port, f.encrypt, f.resume_ms, f.client_info); }

  StreamId stream = 0;
  std::uint16_t port = 0;
  config::Encryption encrypt = config::Encryption::automatic;
  std::uint64_t resume_ms = 0;
  target::ClientInfo client_info;
};

// All that one end knows of a stream. It acknowledges, ends, resets and resumes, and may be repeated at any time.
struct Status {
  static constexpr std::uint8_t kType = 10;
  static auto fields(auto& f) {
    return std::tie(f.stream, f.generation, f.link, f.sent, f.received, f.flags, f.limit, f.window, f.reserved);
  }

  enum Flag : std::uint8_t {
    reached = 1U << 0U,   // the agent has connected to a target
    ended = 1U << 1U,     // this direction ends at offset `sent`
    reset = 1U << 2U,     // the stream is reset once `sent` bytes are delivered
    closed = 1U << 3U,    // the sender reads no more
    sealed = 1U << 4U,    // only an encrypted link will do
    unlinked = 1U << 5U,  // this generation's link is gone
    silent = 1U << 6U,    // that link timed out, with no close or error
    fragile = 1U << 7U,   // the sender could not resume on a new link now
  };
  static constexpr std::uint8_t kLasting = reached | ended | reset | closed | sealed;

  [[nodiscard]] bool has(unsigned any) const { return (flags & any) != 0; }
  bool operator==(const Status&) const = default;

  StreamId stream = 0;
  std::uint32_t generation = 0;
  LinkId link = 0;
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
  std::uint8_t flags = 0;
  std::uint64_t limit = kMinWindow;  // Data frames may carry the bytes below this offset; the latest value holds
  std::uint32_t window = 0;          // if not zero, the sender's window, of which the peer acknowledges each quarter
  std::uint8_t reserved = 0;
};

// The agent refuses a stream: none of its bytes has reached a target, and none will.
struct Refuse {
  static constexpr std::uint8_t kType = 11;
  static auto fields(auto& f) { return std::tie(f.stream, f.reason); }

  StreamId stream = 0;
  std::string reason;
};

// The sender no longer has this stream, so the receiver resets it.
struct Forget {
  static constexpr std::uint8_t kType = 12;
  static auto fields(auto& f) { return std::tie(f.stream); }

  StreamId stream = 0;
};

// Bytes of a stream that is on the shared link.
struct Data {
  static constexpr std::uint8_t kType = 13;
  static auto fields(auto& f) { return std::tie(f.stream, f.offset, f.bytes); }

  static constexpr std::size_t kMaxBytes = kMaxFrame - 32;  // so that the whole frame fits in one TLS record

  StreamId stream = 0;
  std::uint64_t offset = 0;
  std::string_view bytes;  // a view of the decoder's input, or of the replay buffer
};

// The sender is about to upgrade: its links will close, and it will go on with the session at once.
struct Upgrading {
  static constexpr std::uint8_t kType = 14;
  static auto fields(auto& /*f*/) { return std::tie(); }
};

// Comes before a flow's first Datagram after each login. The agent ignores it if it has the flow.
struct OpenFlow {
  static constexpr std::uint8_t kType = 15;
  static auto fields(auto& f) { return std::tie(f.flow, f.port, f.timeout_ms, f.one_way, f.client_info); }

  FlowId flow = 0;
  std::uint16_t port = 0;
  std::uint64_t timeout_ms = 0;
  bool one_way = false;
  target::ClientInfo client_info;
};

// A datagram, or a part of one that is too large for a frame. No other Datagram comes between its parts.
struct Datagram {
  static constexpr std::uint8_t kType = 16;
  static auto fields(auto& f) { return std::tie(f.flow, f.more, f.bytes); }

  FlowId flow = 0;
  bool more = false;       // the next Datagram goes on with this one
  std::string_view bytes;  // as in Data
};

// The sender does not have this flow, or no longer.
struct CloseFlow {
  static constexpr std::uint8_t kType = 17;
  static auto fields(auto& f) { return std::tie(f.flow, f.fault); }

  FlowId flow = 0;
  std::string fault;  // empty unless the agent's target has failed
};

// Means nothing. See WarmUp.
struct Padding {
  static constexpr std::uint8_t kType = 18;
  static auto fields(auto& f) { return std::tie(f.bytes); }

  std::string_view bytes;
};

// A frame that is added here does not compile until both GatewaySession and AgentSession handle it.
using Frame = std::variant<UnknownFrame, Login, Welcome, Goodbye, Ping, Pong, Ticket, Claim, Discard, Open, Status,
                           Refuse, Forget, Data, Upgrading, OpenFlow, Datagram, CloseFlow, Padding>;

void encode(const Frame& frame, std::string& out);
// Removes one frame from the front of `bytes`. Returns nullopt if it is incomplete, and an error if it is malformed.
std::expected<std::optional<Frame>, std::string> decode(std::string_view& bytes);

}  // namespace towline::tunnel
