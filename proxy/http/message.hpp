#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace towline::http {

using Headers = std::map<std::string, std::string>;

// For one piece of a path or a query.
std::string percent_encoded(std::string_view text);

// The bytes of a GET. No text can add a line to it: what is not visible ASCII is percent-encoded.
std::string get_request(std::string_view authority, std::string_view path, Headers headers = {});

struct Response {
  [[nodiscard]] std::string header(const std::string& lower_case_name) const;

  int status = 0;
  Headers headers;
  std::string body;
};

// Reads one HTTP/1 response of at most 4 MiB, as its bytes come.
class ResponseReader {
 public:
  enum class State : std::uint8_t { partial, complete, malformed, too_large };

  ResponseReader();
  ~ResponseReader();

  // After a 101, `bytes` keeps what belongs to the next protocol.
  State feed(std::string_view& bytes);
  // At the end of the stream.
  State finish();
  Response take();

 private:
  struct Parser;
  std::unique_ptr<Parser> parser_;
};

// The status code of an HTTP/1 status line, which is given without its line end. Zero if it is no such line.
int parse_status_line(std::string_view line);

struct Request {
  bool head = false;
  std::string path;  // without its query; empty unless it is a GET or a HEAD
};

// Nothing while it is incomplete.
std::optional<Request> parse_request(std::string_view bytes);
std::string response_to(const Request& request, int status, std::string_view type, std::string_view body);

}  // namespace towline::http
