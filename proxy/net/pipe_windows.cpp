// Windows has no splice, so every stream is copied.
#include "proxy/net/pipe.hpp"

namespace towline::net {

bool Pipe::available() {
  return false;
}

std::unique_ptr<Pipe> Pipe::open() {
  return nullptr;
}

}  // namespace towline::net
