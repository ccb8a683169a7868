#include "proxy/cli/watch.hpp"

#include <ranges>

#include "proxy/admin/status.hpp"
#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/event/keyboard.hpp"
#include "proxy/event/stop_signals.hpp"
#include "proxy/event/timer.hpp"
#include "proxy/event/work.hpp"
#include "proxy/os/process.hpp"

namespace towline::cli {
namespace {

constexpr std::chrono::milliseconds kBeforeFirstFrame{300};
constexpr std::chrono::seconds kBetweenFrames{1};
constexpr char kControlC = 3;

// The length in bytes of the first `count` UTF-8 characters.
std::size_t bytes_of(std::string_view text, std::size_t count) {
  std::size_t size = 0;
  for (; count > 0 && size < text.size(); --count) size += std::max<std::size_t>(utf8_length(text.substr(size)), 1);
  return size;
}

// Breaks a line after a semicolon, or else at a space, and indents what follows.
void fold(std::string line, std::size_t columns, std::vector<std::string>& out) {
  static constexpr std::size_t kIndent = 4;
  for (auto fits = bytes_of(line, columns); fits < line.size(); fits = bytes_of(line, columns)) {
    auto end = line.rfind("; ", fits - 1) + 1;
    if (end <= fits / 2) end = line.rfind(' ', fits);
    if (end == std::string::npos || end <= fits / 2) end = fits;
    out.push_back(line.substr(0, end));
    line = std::string(kIndent, ' ') + std::string(trim(line.substr(end)));
  }
  out.push_back(std::move(line));
}

// Wraps and shortens the status text to fit the terminal. If it is too tall, route lines are dropped first, since the
// broken hops listed at the end matter most.
std::string fitted(const std::string& text, const os::TerminalSize& size) {
  static constexpr std::size_t kFewestColumns = 20;
  static constexpr std::size_t kFewestRows = 6;
  std::vector<std::string> lines;
  const auto whole = text + "Press q to quit.";
  for (const auto line : std::views::split(whole, '\n'))
    fold({line.begin(), line.end()}, std::max(size.columns - 1, kFewestColumns), lines);
  if (const auto rows = std::max(size.rows - 1, kFewestRows); lines.size() > rows) {
    const auto footer = static_cast<std::size_t>(std::ranges::find(std::views::reverse(lines), "") - lines.rbegin());
    const auto tail = std::min(footer, rows / 2);
    const auto hidden = lines.size() - rows + 1;
    const auto end = lines.end() - static_cast<std::ptrdiff_t>(tail);
    lines.insert(lines.erase(end - static_cast<std::ptrdiff_t>(hidden), end), fmt::format("({} more lines)", hidden));
  }
  return join(lines, "\n") + "\n";
}

class Watch {
 public:
  Watch(event::Loop& loop, std::function<Result<std::string>()> ask, bool json)
      : loop_(loop), ask_(std::move(ask)), json_(json), work_(loop), timer_(loop, [this] { look(); }) {}

  Result<Exit> run() {
    const event::StopSignals signals(
        loop_, [this](event::Stop /*how*/) { loop_.stop(); }, [this] { loop_.stop(); }, [] {});
    std::optional<event::Keyboard> keyboard;
    if (os::is_terminal(os::Output::out)) {
      keyboard.emplace(loop_, [this](char key) {
        if (key == 'q' || key == 'Q' || key == kControlC) loop_.stop();
      });
    }
    timer_.start(Duration{0});
    loop_.run();
    return result_;
  }

 private:
  void look() {
    if (!work_.start(ask_, [this](const Result<std::string>& answer) { show(answer); }))
      show(problem("there is no thread to ask with", "Raise this process's limits."));
  }

  void show(const Result<std::string>& answer) {
    if (!answer) {
      result_ = std::unexpected(answer.error());
    } else if (before_) {
      result_ = print(frame(*before_, *answer));
    }
    if (!answer || result_ != Exit::success) {
      loop_.stop();
      return;
    }
    timer_.start(std::exchange(before_, *answer) ? Duration(kBetweenFrames) : kBeforeFirstFrame);
  }

  [[nodiscard]] std::string frame(const std::string& before, const std::string& after) const {
    if (json_) return admin::status_json(before, after);
    auto text = admin::status_text(before, after);
    if (const auto size = os::terminal_size()) text = fitted(text, *size);
    return os::shows_colour(os::Output::out) ? "\x1b[H\x1b[2J" + text : text;
  }

  event::Loop& loop_;
  std::function<Result<std::string>()> ask_;
  bool json_;
  std::optional<std::string> before_;
  Result<Exit> result_ = Exit::success;
  event::Work work_;
  event::Timer timer_;
};

}  // namespace

Exit watch_status(std::function<Result<std::string>()> ask, bool json) {
  const auto loop = event::Loop::create();
  const auto result = loop ? Watch(**loop, std::move(ask), json).run() : std::unexpected(loop.error());
  return result ? *result : fail(Exit::failure, result.error());
}

}  // namespace towline::cli
