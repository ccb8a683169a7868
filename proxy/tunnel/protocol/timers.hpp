#pragma once

#include "proxy/base/duration.hpp"

// Every time limit of the tunnel. kubectl gives up on a silent connection after 15 s, so noticing a silent failure
// and mending it must fit well within that.
namespace towline::tunnel::timers {

using namespace std::chrono_literals;

constexpr Duration kHeartbeat = 1s;
constexpr Duration kFastTick = 100ms;  // between looks at streams while one of them waits
// For the control link, and for a data link whose receiver is behind. Round trips are added, since they grow when
// an uplink is saturated.
constexpr Duration kSilence = 5s;
constexpr Duration kMaxRoundTrip = 3s;
// Instead of kSilence, for a link that is new, or that has not delivered since the control link had a hiccup.
constexpr Duration kSuspectLinkSilence = 500ms;
constexpr Duration kControlStall = 2500ms;
// A stream that cannot be resumed waits at least this long for its link to come back to life.
constexpr Duration kMinWaitWithoutResume = 30s;
constexpr Duration kGiveUpOnControl = 30s;
constexpr Duration kRestOfHello = 1s;  // after which the stream is encrypted like any other

constexpr Duration kHandshake = 10s;          // from connecting to being logged in, or to a claimed link
constexpr Duration kStaleIdleLink = 1s;       // older spare links are presumed to have died with a silent one
constexpr Duration kAfterFailedLink = 250ms;  // it doubles, up to kLongestRetry
constexpr Duration kWaitForPlainLink = 1s;    // then a stream takes a sealed one, which some firewalls insist on

constexpr Duration kFirstRetry = 100ms;
constexpr Duration kMaxRetry = 2s;
constexpr Duration kRetryAfterRefusal = 5s;
constexpr Duration kNextSyn = 700ms;  // a new dial joins a silent one, whose own retransmissions back off
constexpr Duration kReadRegistry = 1s;

}  // namespace towline::tunnel::timers
