#include <doctest/doctest.h>

#include <ostream>

#include "config/toml_reader.hpp"
#include "config/validate.hpp"
#include "proxy/base/text.hpp"

using namespace std::literals;
using namespace towline;
using namespace towline::config;

namespace {

Result<Config> load(std::string_view text) {
  const auto settings = parse_toml(text, "t.toml");
  return settings ? validate(*settings) : std::unexpected(settings.error());
}

RouteConfig only_route(const std::string& keys) {
  return load("[[route]]\n" + keys).value().routes.at(0);
}

std::string mapping(const std::string& keys) {
  const auto parsed = only_route(keys);
  std::vector<std::string> parts;
  parts.reserve(parsed.ports.size());
  for (const auto& map : parsed.ports) parts.push_back(std::to_string(map.listen) + ">" + parsed.targets_text(map));
  return join(parts, " ");
}

std::string error(const std::string& text) {
  const auto config = load(text);
  return config ? "accepted" : config.error().what + " | " + config.error().fix;
}

}  // namespace

TEST_CASE("defaults") {
  const auto config = load("[[route]]\nto = 'a'").value();
  const auto& only = config.routes.at(0);
  CHECK(config.splice);
  CHECK_FALSE(config.max_connections.has_value());
  CHECK(only.default_ports);
  CHECK(only.hold == 30s);
  CHECK(only.idle_timeout == 0s);
  CHECK(only.allow.private_peers);
  CHECK_FALSE(only.allow.any);
  CHECK(only.binds.size() == 2);
  CHECK(mapping("to = 'a'") == "6443>a:6443 8132>a:8132 17070>a:17070");
}

TEST_CASE("ranges and protocols are read as people write them") {
  CHECK(mapping("to='a'\nports=['6443/TCP', '6443 / udp', '5353:53/UDP']") ==
        "6443>a:6443 6443>a:6443/udp 5353>a:53/udp");
  for (const auto* range : {"30000-32767", "30000 - 32767", "30000\u201332767", "30000\u00a0\u2014 32767/tcp"})
    CHECK(mapping("to='a'\nports='"s + range + "'") == "30000>a:30000-32767");
  CHECK(mapping("to='wsl'\nports='40000-40009:30000-30009/udp'") == "40000>wsl port 30000-30009/udp");
  CHECK(mapping("to='::1'\npreset=['nodeports', 'vxlan']\nports='7-7'") ==
        "30000>[::1]:30000-32767 4789>[::1]:4789/vxlan 8472>[::1]:8472/vxlan 7>[::1]:7");
  CHECK(list_text(as_ranges({9, 65535, 1, 3, 2, 2, 65534}, Protocol::udp)) == "1-3/udp, 9/udp, 65534-65535/udp");
}

TEST_CASE("a wrong range, protocol or name is an error that names it") {
  const auto route = [](const std::string& keys) { return "[[route]]\nto='a'\n" + keys + "\n"; };
  const std::vector<std::pair<std::string, std::string>> cases{
      {route("ports='30009-30000'"), "t.toml:3: ports: the range 30009-30000 is reversed"},
      {route("ports='1-10:21-25'"), "1-10 and 21-25 differ in length: 10 and 5 ports"},
      {route("ports='1-10:21'"), "differ in length"},
      {route("ports='1-70000'"), "\"70000\" is not a port"},
      {route("ports='1-'"), "\"1-\" is not a port"},
      {route("preset='nodeports'\nports=30080"), "the ports 30000-32767 and 30080 overlap"},
      {route("ports=['5-9', '1-5']"), "the ports 5-9 and 1-5 overlap"},
      {route("ports=['53/udp', '53/vxlan']"), "53/udp and 53/vxlan overlap"},
      {route("ports='1-9/udp'") + route("ports='9/vxlan'"), "t.toml:1 already listens on port 9/vxlan"},
      {route("ports='53/sctp'"), "\"sctp\" is not a protocol"},
      {route("ports='53/upd'"), "Did you mean \"udp\"?"},
      {route("ports='1-65535'"), "over 20000 pairs"},
      {"[[agent]]\nports='1-7001'", "too many ports: 7001"},
      {route("ports=30000-30009"), "needs quotes"},
      {route("ports='udp/53'"), "53,53/udp"},
      {route("ports='53/udp'\nproxy_protocol=true"), "only for TCP"},
      {"[[route]]\nto='a:53/udp'", "give 53/udp with -p"},
      {"[[route]]\nto='udp://a:53'", "-p 53/udp"},
      {"metrics=':5'\n" + route("ports='1-9'"), "port 5 is where the metrics are"},
      {"[[route]]\nto='a:1'\nports='1-9'", "a:1 names one port, but the route listens on several"},
      {"[[route]]\nto='kube:a/b'\nports='53/udp'", "port 53/udp cannot lead to kube:a/b"},
      {"[[route]]\nto=['a','b']\npreset='vxlan'", "4789/vxlan has several targets"},
      {route("ports='1-9'\nhealth='tcp'"), "ranges and UDP ports are not checked"},
      {route("udp_timeout='0s'"), "too short"},
      {route("sni='a.example'") + route("sni=['b.example', 'A.example.']"),
       "t.toml:1 already takes \"a.example\" on port 6443"},
      {route("") + route("sni='a'") + route(""), "give one an `sni`"},
      {route("sni='a'") + route("sni='b'\nbind='10.0.0.1'"), "the same `bind`"},
      {route("sni='10.0.0.1'"), "is an address"},
      {route("sni='a.*.example'"), "is not a server's name"},
      {route("sni='" + std::string(64, 'a') + ".example'"), "is not a server's name"},
      {route("sni='a.example..'"), "is not a server's name"},
      {route("sni='a.example:443'"), "without a port"},
      {route("sni='a'\nports='53/udp'"), "only TCP is routed by name"}};
  for (const auto& [text, said] : cases) {
    const auto found = error(text);
    CAPTURE(found);
    CHECK(found.contains(said));
  }
  CHECK(error(route("sni='a'\nports=[1, '1/udp']") + route("sni='*.a'\nports=1") + route("ports='1-2'")) == "accepted");
}

TEST_CASE("presets and ports add up") {
  CHECK(mapping("to='a'\npreset='K0S'") == "6443>a:6443 8132>a:8132 9443>a:9443");
  CHECK(mapping("to='a'\npreset=['k3s','kubeadm','juju']\nports=[6443,'1:2']") == "6443>a:6443 17070>a:17070 1>a:2");
  CHECK(mapping("to='a'\npreset='microk8s'") == "16443>a:16443 25000>a:25000");
  CHECK(mapping("to='a, b,'\nports='1, 2'") == "1>a:1, b:1 2>a:2, b:2");
}

TEST_CASE("a target's port") {
  CHECK(mapping("to=['a:7', 'b']") == "7>a:7, b:7");
  CHECK(mapping("to=['a:7', 'b:8', 'c']\nports=9") == "9>a:7, b:8, c:9");
  CHECK(error("[[route]]\nto=['a:7','b:8']").contains("different ports, 7 and 8"));
  CHECK(error("[[route]]\nto='a:7'\npreset='k0s'").contains("t.toml:2: to: a:7 names one port"));
  CHECK(error("[[route]]\nto='a:7'\nports='1:2'").contains("leads to port 2"));
  CHECK(error("[[route]]\nto='a'\npreset='k0s'\nports='6443:1'")
            .contains("t.toml:4: ports: port 6443 would lead to both"));
}

TEST_CASE("a given allow list replaces the default") {
  const auto allow = only_route("to='a'\nallow='10.0.0.0/8'").allow;
  CHECK_FALSE(allow.private_peers);
  CHECK(allow.text() == "10.0.0.0/8");
  CHECK(only_route("to='a'\nallow=' Any '").allow.any);
  CHECK(error("[[route]]\nto='a'\nallow=[]").contains("t.toml:3: allow: the list is empty"));
  CHECK(error("[[route]]\nto='a'\nallow=''").contains("not a network"));
}

TEST_CASE("routes may not share a socket or a name") {
  const std::string first = "[[route]]\nto='a'\nports=1\nbind='127.0.0.1'\nname='x'\n[[route]]\nto='b'\nports=1\n";
  CHECK(error(first).starts_with("t.toml:6: ports: the route at t.toml:1 already listens on port 1"));
  CHECK(error(first + "bind='127.0.0.2'") == "accepted");
  CHECK(error(first + "bind='::1'\nname='x'").contains("another route is called \"x\""));
  CHECK(only_route("to='a'\nbind=['127.0.0.1', '0.0.0.0', '0.0.0.0']").binds.size() == 1);
}

TEST_CASE("errors name the line, the key and the fix") {
  CHECK(error("[[route]]\nto='a'\nprots=1").starts_with("t.toml:3: unknown key \"prots\" | Did you mean \"ports\"?"));
  CHECK(error("[[route]]\ntargets='a'").contains("Did you mean \"to\"?"));
  CHECK(error("[[routes]]\nto='a'").contains("Did you mean \"route\"?"));
  CHECK(error("to='a'").contains("below a [[route]] line"));
  CHECK(error("[[route]]\nto='a'\nsplice=false").contains("above the first [[route]]"));
  CHECK(error("[[route]]\nto='a'\nports=[\n1,\n70000]").starts_with("t.toml:5: ports: \"70000\" is not a port"));
  CHECK(error("[[route]]\nto='a'\nhold=30").ends_with("write \"30s\"."));
  CHECK(error("[[route]]\nto='a'\nhold=['1s']").starts_with("t.toml:3: hold: expected a single value"));
  CHECK(error("[[route]]\nto='a'\npreset='kos'").contains("Did you mean \"k0s\"?"));
  CHECK(error("[[route]]\nto='a'\nname=\"a\\nb\"").contains("cannot be a route's name"));
  CHECK(error("max_connections=0\n[[route]]\nto='a'").starts_with("t.toml:1: max_connections:"));
  CHECK(error("[[route]]\nports=1").starts_with("t.toml:1: the route has no target"));
  CHECK(error("[[route]]\nto = 10.0.0.4").starts_with("t.toml:2: cannot read \"to = 10.0.0.4\""));
  CHECK(error("[[route]]\nto = \u201ca\u201d").contains("curly quotes"));
  CHECK(error("```toml\n[[route]]\n```").contains("Remove the ``` lines"));
  CHECK(error("route = 1").contains("expected a table"));
  CHECK(error("").starts_with("t.toml has no route"));
}

TEST_CASE("deep nesting is refused, whatever hides it") {
  for (const auto* part : {"a.", "\"a,=\".", "'#'.", R"("\"".)"}) {
    std::string key;
    for (int i = 0; i < 100'000; ++i) key += part;
    CHECK(error("x = '''a''''\n" + key + "z = 1").starts_with("t.toml:2: the file is nested too deeply"));
    CHECK(error("[" + key + "z]").contains("nested too deeply"));
  }
  CHECK(error("a = " + std::string(100'000, '[')).contains("nested too deeply"));
  const std::string noise = std::string(40, '[') + std::string(40, '.');
  CHECK(error("# " + noise + "\n[[route]]\nto='a'\nname='" + noise.substr(20) + "'") == "accepted");
}
