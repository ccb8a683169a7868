#include "proxy/event/shared_console.hpp"

namespace towline::io {

std::unique_ptr<SharedConsole> SharedConsole::open(Loop& /*loop*/, const std::string& /*program*/) {
  return nullptr;
}

}  // namespace towline::io
