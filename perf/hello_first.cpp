// Preloaded into iperf3 and sockperf, which speak no TLS. Each connection then begins with the real ClientHello that is
// in the file $HELLO_FILE, as a cluster's connections do, and the server's side reads it before the program does.
#include <dlfcn.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>

namespace {

constexpr int kPatienceMs = 10'000;

std::string hello() {
  const char* path = std::getenv("HELLO_FILE");
  std::ifstream file(path == nullptr ? "" : path, std::ios::binary);
  if (!file) std::abort();
  return {std::istreambuf_iterator<char>(file), {}};
}

bool await(int fd, short event) {
  pollfd wanted{.fd = fd, .events = event, .revents = 0};
  return poll(&wanted, 1, kPatienceMs) == 1;
}

template <class Function>
Function* original(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved
extern "C" int connect(int fd, const sockaddr* to, socklen_t size) {
  const int result = original<decltype(connect)>("connect")(fd, to, size);
  if (to->sa_family != AF_INET || (result != 0 && errno != EINPROGRESS)) return result;
  const auto bytes = hello();
  return await(fd, POLLOUT) && send(fd, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes) ? 0 : -1;
}

extern "C" int accept(int listener, sockaddr* from, socklen_t* size) {
  const int fd = original<decltype(accept)>("accept")(listener, from, size);
  if (auto bytes = hello(); fd >= 0 && await(fd, POLLIN)) recv(fd, bytes.data(), bytes.size(), MSG_WAITALL);
  return fd;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
