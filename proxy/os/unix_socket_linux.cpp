#include "proxy/os/unix_socket_linux.hpp"

#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <netinet/tcp.h>

#include <array>
#include <fstream>
#include <vector>

#include "proxy/os/descriptor_linux.hpp"

namespace towline::os {
namespace {

// Removes the first netlink record from `bytes`, fills `header` and returns the body. `length` selects the header's
// length field.
template <class Header, class Length>
std::string_view take_record(std::string_view& bytes, Header& header, Length Header::* length) {
  if (bytes.size() >= sizeof(header)) bytes.copy(reinterpret_cast<char*>(&header), sizeof(header));
  const std::size_t size = header.*length;
  if (size < sizeof(header) || size > bytes.size()) return bytes = {};
  const auto body = bytes.substr(sizeof(header), size - sizeof(header));
  bytes.remove_prefix(std::min<std::size_t>(NLMSG_ALIGN(size), bytes.size()));
  return body;
}

// Lists Unix socket paths through sock_diag(7), as `ss` does.
std::vector<std::string> paths_from_netlink() {
  struct {
    nlmsghdr header;
    unix_diag_req body;
  } request{};
  request.header.nlmsg_len = sizeof(request);
  request.header.nlmsg_type = SOCK_DIAG_BY_FAMILY;
  request.header.nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP;
  request.body.sdiag_family = AF_UNIX;
  request.body.udiag_states = 1U << TCP_LISTEN;
  request.body.udiag_show = UDIAG_SHOW_NAME;
  std::vector<std::string> paths;
  const Descriptor fd(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (!fd || send(fd.get(), &request, sizeof(request), 0) < 0) return paths;
  for (std::array<char, 32768> buffer{};;) {
    const auto count = retry_interrupted([&] { return recv(fd.get(), buffer.data(), buffer.size(), 0); });
    if (count <= 0) return paths;
    for (std::string_view messages(buffer.data(), static_cast<std::size_t>(count)); !messages.empty();) {
      nlmsghdr message{};
      auto attributes = take_record(messages, message, &nlmsghdr::nlmsg_len);
      if (message.nlmsg_type != SOCK_DIAG_BY_FAMILY || attributes.size() < sizeof(unix_diag_msg)) return paths;
      for (attributes.remove_prefix(sizeof(unix_diag_msg)); !attributes.empty();) {
        nlattr attribute{};
        const auto value = take_record(attributes, attribute, &nlattr::nla_len);
        if (attribute.nla_type == UNIX_DIAG_NAME && value.starts_with('\0')) paths.emplace_back(value).front() = '@';
      }
    }
  }
}

// Lists Unix socket paths from /proc, or else through netlink. Both are needed: some kernels lack sock_diag, and
// systemd's ProcSubset=pid hides the table in /proc.
std::vector<std::string> unix_paths() {
  std::ifstream table("/proc/self/net/unix");
  if (!table) return paths_from_netlink();
  std::vector<std::string> paths;
  for (std::string line; std::getline(table, line);) paths.push_back(line.substr(line.rfind(' ') + 1));
  return paths;
}

}  // namespace

std::set<std::string> list_unix_paths(std::string_view prefix) {
  std::set<std::string> found;
  // Read the list twice: it is not a snapshot, so an entry can be missed while other sockets open and close.
  for (int pass = 0; pass < 2; ++pass) {
    for (auto& path : unix_paths()) {
      if (path.starts_with(prefix)) found.insert(std::move(path));
    }
  }
  return found;
}

}  // namespace towline::os
