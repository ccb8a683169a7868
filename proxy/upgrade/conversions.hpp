#pragma once

#include <list>

#include "proxy/relay/relay.hpp"
#include "proxy/tunnel/agent/agent.hpp"
#include "proxy/tunnel/gateway/gateway.hpp"
#include "proxy/upgrade/sockets.hpp"

// Between the running objects and the handover's records. Saving leaves every object able to go on, since the upgrade
// may yet be refused. No worker may have a transfer meanwhile.
//
// Where a class holds a stream's state, its conversion names every member in a structured binding. A new member thus
// fails the build there. Carry it in a new field of the record, or list it with those that the next program makes anew.
namespace towline::upgrade {

// Returns false when out of memory.
bool save_relay(relay::Relay& relay, Handover& handover);
// Restores the counters and what is known of the targets. Call it before the relay listens.
void restore_state(relay::Relay& relay, const saved::Relay& record);
// Returns how many streams and listed flows go on. Call it once the relay listens, and after restore_tunnels().
std::size_t restore_streams(relay::Relay& relay, const saved::Relay& record, RestoredSockets& sockets);
route::PortKey key_of(const saved::Port& port);

// `gateway` may be null.
saved::Tunnels save_tunnels(tunnel::Gateway* gateway, std::list<tunnel::Agent>& agents);
// Adds the sockets of the streams' users to `sockets`. An agent that is no longer enrolled is left out.
void restore_tunnels(tunnel::Gateway* gateway, std::list<tunnel::Agent>& agents, const saved::Tunnels& record,
                     RestoredSockets& sockets);

saved::Session save_session(tunnel::Session& session);
// Fills a new session, which is then as after the loss of its links.
void restore_session(tunnel::Session& session, const saved::Session& record, RestoredSockets& sockets);

// The rest is what the conversions need of each other.

// Returns whether the connection will outlast the upgrade. A tunnel's socket is saved with its session.
bool save_socket(const net::Socket& socket, Handover& handover);
bool outlasts_links(const net::Socket& socket);

// Adds `stream` to the handover, unless there is no memory for that. `port` is the index of its port.
bool save_stream(const stream::Stream& stream, std::uint32_t port, Handover& handover);
// For a stream that has just been added.
void restore_stream(stream::Stream& stream, std::shared_ptr<route::RoutePort> port, const saved::Stream& record,
                    RestoredSockets& sockets);
void save_unlisted(const stream::Stream& stream, Handover& handover);
void restore_lingering(stream::Stream& stream, const saved::Lingering& record, RestoredSockets& sockets);

saved::Hello save_hello(const tls::HelloInspector& hello);
tls::HelloInspector restore_hello(const saved::Hello& record);
saved::Candidate save_candidate(const target::Candidate& candidate);
// Its target is null if `balancer` does not have it.
target::Candidate restore_candidate(const target::LoadBalancer& balancer, const saved::Candidate& record);
saved::Name save_name(const discovery::Resolver& resolver);
void restore_name(discovery::Resolver& resolver, const saved::Name& record);

}  // namespace towline::upgrade
