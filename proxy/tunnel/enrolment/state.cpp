#include "proxy/tunnel/enrolment/state.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "proxy/base/encoding.hpp"
#include "proxy/base/json.hpp"
#include "proxy/os/guarded_path.hpp"
#include "proxy/os/private_file.hpp"
#include "tls/identity.hpp"

namespace towline::tunnel {
namespace {

namespace fs = std::filesystem;

constexpr int kFormat = 1;
// A registry with agents of several clusters. A program that knows only format 1 would send clients to all of them.
constexpr int kFormatWithClusters = 2;
constexpr int kMaxDepth = 4;
constexpr const char* kRegistryFile = "gateway.json";
constexpr std::string_view kEnrolmentPrefix = "agent-";

struct CorruptState : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The value of an optional or a Result.
template <class Maybe>
auto must(const Maybe& value) {
  if (!value) throw CorruptState("a value is wrong");
  return *value;
}

std::string to_bytes(const Json& value) {
  return must(tls::from_base64(value.get<std::string>()));
}

std::optional<tls::Digest> to_digest(const Json& value) {
  const auto bytes = to_bytes(value);
  if (bytes.empty()) return std::nullopt;
  tls::Digest digest{};
  if (bytes.size() != digest.size()) throw CorruptState("a digest has the wrong length");
  bytes.copy(digest.data(), digest.size());
  return digest;
}

std::string digest_text(const std::optional<tls::Digest>& digest) {
  return digest ? tls::to_base64(tls::view(*digest)) : "";
}

// Returns the file's private key. Any 32 bytes are a valid key, so only the digest stored with it reveals corruption.
std::string key_of(const Json& file) {
  auto key = to_bytes(file.at("private_key"));
  if (to_digest(file.at("private_key_sha256")) != tls::sha256(key)) throw CorruptState("its key has changed");
  return key;
}

std::string file_text(Json file, const std::string& private_key, int format = kFormat) {
  file["format"] = format;
  file["private_key"] = tls::to_base64(private_key);
  file["private_key_sha256"] = digest_text(tls::sha256(private_key));
  return json_text(file, 2) + "\n";
}

template <class T>
Result<T> read_file(const fs::path& path, T (*convert)(const Json&), std::string_view start_anew) {
  const auto name = path_text(path);
  const auto text = os::read_guarded_file(path);
  if (!text) return std::unexpected(text.error());
  std::string reason;
  try {
    const Json file = Json::parse(*text, [](int depth, Json::parse_event_t, Json&) {
      if (depth > kMaxDepth) throw CorruptState("it is nested too deeply");
      return true;
    });
    if (const auto format = file.at("format").get<std::int64_t>(); format != kFormat && format != kFormatWithClusters) {
      return problem(
          fmt::format("{} has format {}, and this towline knows none above {}", name, format, kFormatWithClusters),
          "Use the newer towline that wrote it.");
    }
    return convert(file);
  } catch (const CorruptState& damage) {
    reason = damage.what();
  } catch (const Json::exception&) {
    reason = "it is cut short, or not as towline wrote it";  // the JSON error could quote the key
  }
  return problem(
      fmt::format("{} is damaged: {}", name, reason),
      fmt::format("It has been left as it is. Restore it from a backup, or move it away and {}.", start_anew));
}

AgentRegistry to_registry(const Json& file) {
  AgentRegistry registry{
      .private_key = key_of(file), .members = {}, .revoked = {}, .last_of_cluster = file.value("last_of_cluster", "")};
  for (const auto& key : file.value("revoked", Json::array())) registry.revoked.push_back(must(to_digest(key)));
  for (const auto& agent : file.at("agents").get_ref<const Json::array_t&>()) {
    registry.members.push_back({.name = must(config::parse_agent_name(agent.at("name").get<std::string>())),
                                .key = to_digest(agent.at("key")),
                                .used = to_digest(agent.at("used")),
                                .invitation = to_digest(agent.at("invitation")),
                                .expires = agent.at("expires").get<std::int64_t>(),
                                .same_cluster = agent.value("same_cluster", true),
                                .joins_cluster = agent.value("joins_cluster", false)});
  }
  return registry;
}

std::string registry_text(const AgentRegistry& registry) {
  auto agents = Json::array();
  for (const auto& member : registry.members) {
    agents.push_back({{"name", member.name},
                      {"key", digest_text(member.key)},
                      {"used", digest_text(member.used)},
                      {"invitation", digest_text(member.invitation)},
                      {"expires", member.expires}});
    if (!member.same_cluster) agents.back().update({{"same_cluster", false}, {"joins_cluster", member.joins_cluster}});
  }
  auto revoked = Json::array();
  for (const auto& key : registry.revoked) revoked.push_back(digest_text(key));
  return file_text({{"agents", agents}, {"revoked", revoked}, {"last_of_cluster", registry.last_of_cluster}},
                   registry.private_key,
                   std::ranges::all_of(registry.members, &AgentRecord::same_cluster) ? kFormat : kFormatWithClusters);
}

Enrolment to_enrolment(const Json& file) {
  std::vector<std::string> previous_keys;
  for (const auto& key : file.value("previous_keys", Json::array())) previous_keys.push_back(to_bytes(key));
  return {.name = must(config::parse_agent_name(file.at("name").get<std::string>())),
          .address = must(config::parse_gateway_address(file.at("address").get<std::string>())),
          .gateway = must(to_digest(file.at("gateway"))),
          .private_key = key_of(file),
          .previous_keys = std::move(previous_keys),
          .secret = to_bytes(file.at("secret")),
          .used = to_digest(file.at("used")),
          .token_file = file.at("token_file").get<std::string>(),
          .token_serial = file.at("token_serial").get<std::uint64_t>(),
          .moved = file.value("moved", false)};
}

bool is_missing(const fs::path& path) {
  std::error_code ignored;
  return fs::status(path, ignored).type() == fs::file_type::not_found;
}

}  // namespace

fs::path registry_path(const fs::path& directory) {
  return directory / kRegistryFile;
}

Result<std::optional<AgentRegistry>> read_registry(const fs::path& directory) {
  if (is_missing(registry_path(directory))) return std::nullopt;
  return read_file(registry_path(directory), to_registry, "invite every agent again");
}

Result<AgentRegistry> change_registry(const fs::path& directory, const std::function<void(AgentRegistry&)>& change) {
  const auto held = os::PrivateDirectory::lock(directory);
  if (!held) return std::unexpected(held.error());
  const auto before = read_registry(directory);
  if (!before) return std::unexpected(before.error());
  auto registry = before->value_or(
      AgentRegistry{.private_key = tls::Identity::generate(), .members = {}, .revoked = {}, .last_of_cluster = ""});
  change(registry);
  const auto written = registry == *before ? Result<void>() : (*held)->replace(kRegistryFile, registry_text(registry));
  if (!written) return std::unexpected(written.error());
  return registry;
}

std::string Enrolment::file_name() const {
  return fmt::format("{}{}-{}.json", kEnrolmentPrefix, name, tls::to_hex(tls::view(gateway).substr(0, 8)));
}

Result<std::vector<Enrolment>> read_enrolments(const fs::path& directory) {
  std::vector<Enrolment> all;
  if (is_missing(directory)) return all;
  std::error_code error;
  for (fs::directory_iterator entry(directory, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const auto name = path_text(entry->path().filename());
    if (!name.starts_with(kEnrolmentPrefix) || !name.ends_with(".json")) continue;
    auto enrolment = read_file(entry->path(), to_enrolment, "join with a new token");
    if (!enrolment) return std::unexpected(enrolment.error());
    if (enrolment->file_name() == name) all.push_back(std::move(*enrolment));  // skip renamed backups
  }
  if (error) {
    return problem(fmt::format("cannot read {}: {}", path_text(directory), error.message()),
                   "Check that it is a directory that this user may read, or choose another --state-dir.");
  }
  std::ranges::sort(all, {}, &Enrolment::file_name);
  return all;
}

Result<void> set_aside(const fs::path& directory, const Enrolment& enrolment) {
  const auto path = directory / enrolment.file_name();
  std::error_code error;
  fs::rename(path, fs::path(path) += ".left", error);
  if (!error) return {};
  return problem(fmt::format("cannot rename {}: {}", path_text(path), error.message()), "Move it away by hand.");
}

Result<void> check_writable(const fs::path& directory) {
  const auto held = os::PrivateDirectory::lock(directory);
  if (!held) return std::unexpected(held.error());
  const auto written = (*held)->replace("trial", "an empty file would fit on a full disk\n");
  std::error_code ignored;
  fs::remove(directory / "trial", ignored);
  return written;
}

Result<void> write_enrolment(const fs::path& directory, const Enrolment& enrolment) {
  const auto held = os::PrivateDirectory::lock(directory);
  if (!held) return std::unexpected(held.error());
  auto previous_keys = Json::array();
  for (const auto& key : enrolment.previous_keys) previous_keys.push_back(tls::to_base64(key));
  return (*held)->replace(enrolment.file_name(), file_text({{"name", enrolment.name},
                                                            {"address", enrolment.address.text()},
                                                            {"gateway", digest_text(enrolment.gateway)},
                                                            {"previous_keys", previous_keys},
                                                            {"secret", tls::to_base64(enrolment.secret)},
                                                            {"used", digest_text(enrolment.used)},
                                                            {"token_file", enrolment.token_file},
                                                            {"token_serial", enrolment.token_serial},
                                                            {"moved", enrolment.moved}},
                                                           enrolment.private_key));
}

}  // namespace towline::tunnel
