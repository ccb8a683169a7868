#include "proxy/event/shared_console.hpp"

namespace towline::event {

std::unique_ptr<SharedConsole> SharedConsole::open(Loop& /*loop*/, const std::string& /*program*/) {
  return nullptr;
}

}  // namespace towline::event
