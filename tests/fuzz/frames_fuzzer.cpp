#include <cstdlib>

#include "proxy/tunnel/protocol/frames.hpp"

// Whatever decodes must encode to something that decodes to the same.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {  // NOLINT(*-naming)
  using namespace towline::tunnel;
  std::string_view rest(reinterpret_cast<const char*>(data), size);
  if (const auto preamble = Preamble::decode(rest); preamble && !rest.starts_with(preamble->encode())) std::abort();
  while (true) {
    const auto frame = decode(rest).value_or(std::nullopt);
    if (!frame) return 0;
    std::string once;
    encode(*frame, once);
    if (once.size() > kMaxFrame) continue;  // an address can be longer in its usual spelling
    std::string_view encoded = once;
    std::string twice;
    encode(decode(encoded).value_or(std::nullopt).value_or(Frame()), twice);
    if (once != twice || !encoded.empty()) std::abort();
  }
}
