#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "config/tunnel.hpp"
#include "tls/crypto.hpp"

// The files of the state directory. All of this blocks. A file that cannot be understood is never written to.
namespace towline::tunnel {

// A name that the gateway has invited. Of a token's secret only the digest is kept.
struct AgentRecord {
  bool operator==(const AgentRecord&) const = default;

  std::string name;
  std::optional<tls::Digest> key;         // once it has enrolled
  std::optional<tls::Digest> used;        // the secret with which it did
  std::optional<tls::Digest> invitation;  // a secret that has not been used
  std::int64_t expires = 0;               // in seconds since 1970
};

// The gateway's file.
struct AgentRegistry {
  bool operator==(const AgentRegistry&) const = default;

  std::string private_key;
  std::vector<AgentRecord> members;
  std::vector<tls::Digest> revoked;  // keys that can never be enrolled again, the oldest first
};

std::filesystem::path registry_path(const std::filesystem::path& directory);
// Nothing when there is no such file.
Result<std::optional<AgentRegistry>> read_registry(const std::filesystem::path& directory);
// Under the directory's lock. A roster that is missing is made, with a new key.
Result<AgentRegistry> change_registry(const std::filesystem::path& directory,
                                      const std::function<void(AgentRegistry&)>& change);

// An agent's file, one for each gateway.
struct Enrolment {
  [[nodiscard]] std::string file_name() const;

  std::string name;
  config::HostPort address;
  tls::Digest gateway{};
  std::string private_key;
  // With a secret: the keys from before it, the newest first. The gateway may have any one of them enrolled.
  std::vector<std::string> previous_keys;
  std::string secret;               // until the gateway has confirmed it
  std::optional<tls::Digest> used;  // the last that it has
  std::string token_file;           // as the user wrote it, so that it may be deleted
  std::uint64_t token_serial = 0;   // of enrolments with the same token_file, the highest has that file's last token
};

Result<std::vector<Enrolment>> read_enrolments(const std::filesystem::path& directory);
// Renames its file, so that it is no longer read.
Result<void> set_aside(const std::filesystem::path& directory, const Enrolment& enrolment);
Result<void> write_enrolment(const std::filesystem::path& directory, const Enrolment& enrolment);

}  // namespace towline::tunnel
