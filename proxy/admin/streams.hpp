#pragma once

#include "proxy/base/json.hpp"
#include "proxy/relay/relay.hpp"

// What a running relay answers to `streams` and `close`.
namespace towline::admin {

// The newest streams whose ids are below `before`, newest first; few enough that traffic is not held up.
Json streams_page(const relay::Relay& relay, route::StreamId before);

Result<std::string> close_stream(relay::Relay& relay, const std::string& id);

}  // namespace towline::admin
