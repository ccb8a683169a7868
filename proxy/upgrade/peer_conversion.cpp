#include "proxy/upgrade/conversions.hpp"

namespace towline::upgrade {
namespace {

// The peer goes on acknowledging by the window that it was first told, so the window may grow but not shrink.
tunnel::Session::Terms terms_with(tunnel::Session::Terms terms, std::uint64_t window) {
  terms.our_window = std::max(window, terms.our_window);
  return terms;
}

}  // namespace

template <>
struct Conversion<tunnel::Gateway> {
  static void save(tunnel::Gateway& gateway, std::vector<saved::RemoteAgent>& records) {
    for (auto& [name, agent] : gateway.agents_) {
      if (agent->session() == nullptr) continue;
      records.push_back({.name = name,
                         .key = agent->key_,
                         .login = agent->login_,
                         .session_id = agent->session_id_,
                         .session = save_session(*agent->session()),
                         .address = agent->online() ? agent->address_ : ""});
    }
  }

  static void restore(tunnel::Gateway& gateway, const saved::RemoteAgent& record, RestoredSockets& sockets) {
    const auto* member = gateway.registry_.find(record.key);
    if (member == nullptr || member->name != record.name) return;
    auto& agent = gateway.agent_called(record.name, record.key);
    agent.set_login(record.login);
    agent.session_id_ = record.session_id;
    auto options = agent.options();
    options.terms = terms_with(record.session.terms, options.terms.our_window);
    agent.begin_session(std::make_unique<tunnel::GatewaySession>(agent.session_callbacks(), agent.pool(), options));
    restore_session(*agent.session(), record.session, sockets);
    agent.address_ = record.address;
    if (!record.address.empty()) agent.on_change();  // it was seen just now
  }
};

template <>
struct Conversion<tunnel::Agent> {
  static void save(tunnel::Agent& agent, std::vector<saved::Agent>& records) {
    if (agent.session() == nullptr) return;
    records.push_back({.enrolment = agent.state_file(),
                       .process = agent.login_.process,
                       .session_id = agent.session_id_,
                       .session = save_session(*agent.session()),
                       .first_hop = save_name(agent.dialer_.first_hop())});
  }

  static void restore(tunnel::Agent& agent, const saved::Agent& record, RestoredSockets& sockets) {
    if (record.enrolment != agent.state_file()) return;
    restore_name(agent.dialer_.first_hop(), record.first_hop);
    agent.login_.process = record.process;
    agent.session_id_ = record.session_id;
    tunnel::AgentSession::Requests& requests = agent;
    agent.begin_session(std::make_unique<tunnel::AgentSession>(agent.session_callbacks(), requests, agent.pool(),
                                                               terms_with(record.session.terms, agent.login_.window)));
    restore_session(*agent.session(), record.session, sockets);
  }
};

saved::Tunnels save_tunnels(tunnel::Gateway* gateway, std::list<tunnel::Agent>& agents) {
  saved::Tunnels record;
  if (gateway != nullptr) Conversion<tunnel::Gateway>::save(*gateway, record.remote_agents);
  for (auto& agent : agents) Conversion<tunnel::Agent>::save(agent, record.agents);
  return record;
}

void restore_tunnels(tunnel::Gateway* gateway, std::list<tunnel::Agent>& agents, const saved::Tunnels& record,
                     RestoredSockets& sockets) {
  for (const auto& each : record.remote_agents) {
    if (gateway != nullptr) Conversion<tunnel::Gateway>::restore(*gateway, each, sockets);
  }
  for (auto& agent : agents) {
    for (const auto& each : record.agents) Conversion<tunnel::Agent>::restore(agent, each, sockets);
  }
}

}  // namespace towline::upgrade
