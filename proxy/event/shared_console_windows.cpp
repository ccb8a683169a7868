#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"
#include "proxy/event/shared_console.hpp"
#include "proxy/event/timer.hpp"
#include "proxy/os/win32_windows.hpp"

namespace towline::event {
namespace {

// The console mode is polled, since Windows has no notification of a change.
constexpr std::chrono::milliseconds kModePoll{100};

class WslConsole final : public SharedConsole {
 public:
  WslConsole(Loop& loop, DWORD mode) : original_(mode), timer_(loop, [this] { keep_interrupts(); }) {
    SetConsoleCtrlHandler(nullptr, TRUE);  // ignores Ctrl-C; wsl.exe inherits that, or the event would kill it
  }
  WslConsole(const WslConsole&) = delete;
  WslConsole& operator=(const WslConsole&) = delete;
  ~WslConsole() override { SetConsoleMode(input_, original_); }

  void on_spawned() override {
    SetConsoleCtrlHandler(nullptr, FALSE);
    timer_.start(kModePoll);
  }

  bool pass_interrupt() override {
    if (!raw_) return false;
    SetConsoleMode(input_, *raw_);
    timer_.start(kModePoll);
    INPUT_RECORD record{};
    record.EventType = KEY_EVENT;
    auto& key = record.Event.KeyEvent;
    key.bKeyDown = TRUE;
    key.wRepeatCount = 1;
    key.wVirtualKeyCode = 'C';
    key.uChar.UnicodeChar = L'\x03';
    key.dwControlKeyState = LEFT_CTRL_PRESSED;
    DWORD written = 0;
    return WriteConsoleInputW(input_, &record, 1, &written) != 0;
  }

 private:
  void keep_interrupts() {
    timer_.start(kModePoll);
    DWORD mode = 0;
    if (GetConsoleMode(input_, &mode) == 0 || (mode & ENABLE_PROCESSED_INPUT) != 0) return;
    raw_ = mode;
    SetConsoleMode(input_, mode | ENABLE_PROCESSED_INPUT);
  }

  HANDLE input_ = GetStdHandle(STD_INPUT_HANDLE);
  DWORD original_;
  std::optional<DWORD> raw_;  // the raw mode that wsl.exe set
  Timer timer_;
};

}  // namespace

std::unique_ptr<SharedConsole> SharedConsole::open(Loop& loop, const std::string& program) {
  DWORD mode = 0;
  if (lower(path_text(to_path(program).stem())) != "wsl" || GetConsoleMode(GetStdHandle(STD_INPUT_HANDLE), &mode) == 0)
    return nullptr;
  return std::make_unique<WslConsole>(loop, mode);
}

}  // namespace towline::event
