#include "proxy/admin/status.hpp"

#include <ranges>
#include <thread>

#include "proxy/base/encoding.hpp"
#include "proxy/base/json.hpp"
#include "proxy/base/text.hpp"
#include "proxy/cli/instance.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/event/keyboard.hpp"
#include "proxy/event/stop_signals.hpp"
#include "proxy/event/timer.hpp"
#include "proxy/event/work.hpp"
#include "proxy/os/process.hpp"

namespace towline::cli {
namespace {

using namespace std::chrono_literals;

// The pause between status requests. Rates need two samples, and the first request starts probes of the targets, which
// need time to finish.
constexpr Duration kStatusPollInterval = 300ms;
constexpr int kMaxStatusPolls = 16;  // a dial takes 4 s to time out
constexpr Duration kBetweenFrames = 1s;
constexpr char kControlC = 3;

struct StatusOptions : ListingOptions {
  bool watch = false;
};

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

std::string frame(const std::string& before, const std::string& after) {
  auto text = admin::status_text(before, after);
  if (const auto size = os::terminal_size()) text = fitted(text, *size);
  return os::shows_colour(os::Output::out) ? "\x1b[H\x1b[2J" + text : text;
}

// Shows the status every second, until the process stops answering or the user quits.
Exit watch(event::Loop& loop, const admin::Instance& instance, bool json) {
  std::optional<std::string> before;
  auto result = Exit::success;
  event::Work work(loop);
  std::function<void(const Result<std::string>&)> show;
  event::Timer timer(loop, [&] {
    if (!work.start([instance] { return instance.ask("status"); }, show))
      show(problem("there is no thread to ask with", "Raise this process's limits."));
  });
  show = [&](const Result<std::string>& answer) {
    if (!answer) {
      result = fail(Exit::failure, answer.error());
    } else if (before) {
      result = print(json ? admin::status_json(*before, *answer) : frame(*before, *answer));
    }
    if (result == Exit::success) {
      timer.start(std::exchange(before, *answer) ? kBetweenFrames : kStatusPollInterval);
    } else {
      loop.stop();
    }
  };
  const event::StopSignals signals(loop, [&](event::Stop /*how*/) { loop.stop(); }, [&] { loop.stop(); }, [] {});
  std::optional<event::Keyboard> keyboard;
  if (os::is_terminal(os::Output::out)) {
    keyboard.emplace(loop, [&](char key) {
      if (key == 'q' || key == 'Q' || key == kControlC) loop.stop();
    });
  }
  timer.start(Duration{0});
  loop.run();
  return result;
}

Exit print_several(const std::vector<admin::Instance>& instances, bool json) {
  if (!json) return print(fmt::format("Several are running:\n{}\n", listed(instances)));
  auto list = Json::array();
  for (const auto& each : instances)
    list.push_back({{"name", each.address.name}, {"pid", each.address.pid}, {"command", each.info.command}});
  return print(json_text(Json{{"instances", list}}) + "\n");
}

Exit status(const StatusOptions& options) {
  const auto instances = options.instance ? admin::find_instances(*options.instance) : admin::list_instances();
  if (instances.empty()) return none_found(options);
  if (instances.size() > 1) return print_several(instances, options.json);
  if (options.watch) {
    const auto loop = event::Loop::create();
    return loop ? watch(**loop, instances.front(), options.json) : fail(Exit::failure, loop.error());
  }
  auto before = instances.front().ask("status");
  for (int looks = 1; before; ++looks) {
    std::this_thread::sleep_for(kStatusPollInterval);
    auto after = instances.front().ask("status");
    if (after && (looks == kMaxStatusPolls || !admin::info_of(*after).dialling))
      return print(options.json ? admin::status_json(*before, *after) : admin::status_text(*before, *after));
    before = std::move(after);
  }
  return fail(Exit::failure, before.error());
}

}  // namespace

void declare_status(Command& command) {
  auto& options = command.runs(status, "Examples:\n  towline status --watch\n  sudo towline status --name lab --json");
  command.flag("--json", &options.json, "Print JSON");
  command.flag("--watch", &options.watch, "Show it again every second");
  declare_instance_choice(command, options);
}

}  // namespace towline::cli
