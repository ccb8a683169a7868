#include "proxy/cluster/rewrite/join_token.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include "proxy/base/encoding.hpp"
#include "tls/crypto.hpp"

namespace towline::cluster {
namespace {

constexpr int kGzipWindow = 16 + MAX_WBITS;
constexpr int kDefaultMemory = 8;
constexpr std::size_t kMaxKubeconfig = std::size_t{1024} * 1024;

std::string unwrapped(std::string_view text) {
  auto bare = decode_text(text);
  std::erase_if(bare, [](char c) { return std::string_view(" \t\n\"'").contains(c); });
  return bare;
}

// Inflates or deflates all of `input` in one call, into at most `output.size()` bytes. Returns zlib's status.
int run_zlib(z_stream& stream, int (*step)(z_streamp, int), int (*end)(z_streamp), std::string_view input,
             std::string& output) {
  stream.next_in = reinterpret_cast<const Bytef*>(input.data());
  stream.avail_in = static_cast<uInt>(input.size());
  stream.next_out = reinterpret_cast<Bytef*>(output.data());
  stream.avail_out = static_cast<uInt>(output.size());
  const int status = step(&stream, Z_FINISH);
  output.resize(stream.total_out);
  end(&stream);
  return status;
}

}  // namespace

bool resembles_join_token(std::string_view text) {
  return unwrapped(text).starts_with("H4sI");  // gzip's first three bytes, in base64
}

Result<std::string> decode_join_token(std::string_view text) {
  const auto packed = tls::from_base64(unwrapped(text));
  std::string kubeconfig(kMaxKubeconfig + 1, '\0');
  z_stream stream{};
  if (packed && inflateInit2(&stream, kGzipWindow) == Z_OK) {
    const int status = run_zlib(stream, inflate, inflateEnd, *packed, kubeconfig);
    if (kubeconfig.size() > kMaxKubeconfig)
      return problem("the token unpacks to more than 1 MiB", "That is the limit. Check that it is a k0s join token.");
    if (status == Z_STREAM_END && stream.avail_in == 0) return kubeconfig;
  }
  return problem("the join token is cut short or damaged, or has other text after it",
                 "Copy all of it again, and nothing else, or make another with `k0s token create`.");
}

Result<std::string> encode_join_token(std::string_view kubeconfig) {
  z_stream stream{};
  if (deflateInit2(&stream, Z_BEST_COMPRESSION, Z_DEFLATED, kGzipWindow, kDefaultMemory, Z_DEFAULT_STRATEGY) == Z_OK) {
    std::string packed(deflateBound(&stream, static_cast<uLong>(kubeconfig.size())), '\0');
    if (run_zlib(stream, deflate, deflateEnd, kubeconfig, packed) == Z_STREAM_END) return tls::to_base64(packed);
  }
  return problem("there is no memory to pack the token", "Try again.");
}

}  // namespace towline::cluster
