// Windows has no splice, so every stream is copied.
#include "proxy/io/pipe.hpp"

namespace towline::io {

bool Pipe::available() {
  return false;
}

std::unique_ptr<Pipe> Pipe::open() {
  return nullptr;
}

bool Pipe::can_fill_from(const Socket& /*source*/) {
  return false;
}

}  // namespace towline::io
