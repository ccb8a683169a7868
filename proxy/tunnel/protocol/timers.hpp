#pragma once

#include "proxy/base/duration.hpp"

// Every time limit of the tunnel. kubectl gives up on a silent connection after 15 s, so detecting a silent failure and
// recovering from it must take well under that.
namespace towline::tunnel::timers {

using namespace std::chrono_literals;

constexpr Duration kHeartbeat = 1s;
constexpr Duration kFastTick = 100ms;  // the tick interval while a short timeout is running
// How long the control link, or a data link with bytes outstanding, may deliver nothing before it is replaced. Round
// trips are added, since they grow when an uplink is saturated.
constexpr Duration kSilence = 5s;
constexpr Duration kMaxRoundTrip = 15s;
constexpr Duration kMaxRoundTripAcrossStall = 3s;  // a Pong that is later than this was delayed by the stall
// Replaces kSilence for a data link that is new, or has not delivered since the control link stalled or reconnected.
constexpr Duration kSuspectLinkSilence = 500ms;
constexpr Duration kControlStall = 2500ms;
// A stream that cannot be resumed waits at least this long for its link to recover.
constexpr Duration kMinWaitWithoutResume = 30s;
constexpr Duration kGiveUpOnControl = 30s;
constexpr Duration kRestOfHello = 1s;  // a TLS hello still incomplete after this gets an encrypted link

// The longest that a stream is busy before it asks for a link of its own. Quiet streams share its losses until then.
constexpr Duration kMaxBulkOnSharedLink = 1s;
// A stream leaves its own link for the shared one when it has not been busy for this long.
constexpr Duration kQuiet = 5s;
// A stream whose own links keep failing within kShortLivedLink pauses before the next, up to kMaxPauseForOwnLink.
constexpr Duration kShortLivedLink = 10s;
constexpr Duration kMaxPauseForOwnLink = 32s;
// A window covers a round trip and this, since on a short path a process waits longer for a core than for the network.
constexpr Duration kSchedulingDelay = 10ms;

constexpr Duration kHandshake = 10s;          // for each step from dialling to being logged in, or to a claimed link
constexpr Duration kUnusedLink = 1s;          // then a link that no stream has taken is dropped
constexpr Duration kAfterFailedLink = 250ms;  // pause before ordering links again; doubles up to kMaxRetry
constexpr Duration kWaitForPlainLink = 1s;    // then a stream takes an encrypted link: some firewalls require TLS

constexpr Duration kFirstRetry = 100ms;
constexpr Duration kMaxRetry = 2s;
constexpr Duration kRetryAfterRefusal = 5s;
constexpr Duration kNextSyn = 700ms;  // between overlapping dials, since TCP's own SYN retries back off
constexpr Duration kReadRegistry = 1s;
constexpr Duration kUpgrade = 2s;  // a link that is lost this soon after an Upgrading frame was closed on purpose
constexpr Duration kLoginAfterUpgrade = 5s;  // how long clients wait for their own agent before it counts as gone

}  // namespace towline::tunnel::timers
