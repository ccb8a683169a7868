#include "proxy/base/error.hpp"

#include <uv.h>

namespace towline {

Error Error::from_system(int code) {
  return Error(uv_translate_sys_error(code));
}

Error Error::would_block() {
  return Error(UV_EAGAIN);
}

Error Error::out_of_memory() {
  return Error(UV_ENOMEM);
}

Error Error::in_use() {
  return Error(UV_EADDRINUSE);
}

Error Error::refused() {
  return Error(UV_ECONNREFUSED);
}

Error Error::reset() {
  return Error(UV_ECONNRESET);
}

Error Error::aborted() {
  return Error(UV_ECONNABORTED);
}

Error Error::timed_out() {
  return Error(UV_ETIMEDOUT);
}

Error Error::protocol() {
  return Error(UV_EPROTO);
}

Error::Kind Error::kind() const {
  switch (code_) {
    case UV_EAGAIN:
      return Kind::would_block;
    case UV_EADDRINUSE:
      return Kind::in_use;
    case UV_EADDRNOTAVAIL:
      return Kind::no_such_address;
    case UV_EACCES:
      return Kind::denied;
    case UV_EAFNOSUPPORT:
      return Kind::no_family;
    case UV_ECONNREFUSED:
      return Kind::refused;
    case UV_ETIMEDOUT:
      return Kind::timed_out;
    case UV_ENETUNREACH:
      return Kind::no_network;
    case UV_EEXIST:
      return Kind::exists;
    case UV_EMFILE:
    case UV_ENFILE:
    case UV_ENOBUFS:
    case UV_ENOMEM:
    case UV_ENOSPC:  // epoll's limit on watches
      return Kind::exhausted;
    default:
      return Kind::other;
  }
}

std::string_view Error::text() const {
  // Avoids uv_strerror, which leaks a string for each code that it does not know.
  switch (code_) {
#define TOWLINE_ERROR_TEXT(name, text) \
  case UV_##name:                      \
    return text;
    UV_ERRNO_MAP(TOWLINE_ERROR_TEXT)
#undef TOWLINE_ERROR_TEXT
    default:
      return "unknown system error";
  }
}

}  // namespace towline
