#include <cstdlib>

#include "tls/client_hello.hpp"

// The verdict must not depend on how the bytes are split into segments.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {  // NOLINT(*-naming)
  using towline::tls::HelloInspector;
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  HelloInspector whole;
  whole.scan(bytes);
  HelloInspector bytewise;
  for (const char& byte : bytes) bytewise.scan({&byte, 1});
  if (whole.state() != bytewise.state()) std::abort();
  if (towline::tls::server_name_in_hello(bytes).value_or("").size() > size) std::abort();
  return 0;
}
