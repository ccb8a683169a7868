#include "proxy/service/install_plan.hpp"

#include <fmt/core.h>

#include <fstream>
#include <sstream>
#include <thread>

#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"
#include "proxy/base/text_file.hpp"
#include "proxy/event/program.hpp"
#include "proxy/os/guarded_path.hpp"
#include "proxy/os/process.hpp"

namespace towline::service {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr auto kPublicFile = static_cast<fs::perms>(0644);
constexpr auto kPublicProgram = static_cast<fs::perms>(0755);
constexpr std::string_view kSnapshotMark = "# A copy, which the next install replaces. Edit ";

std::unexpected<Problem> file_problem(std::string_view verb, const fs::path& path, const std::error_code& error) {
  return problem(fmt::format("cannot {} {}: {}", verb, path_text(path), error.message()),
                 "Check that the disk has room, that this user may write there, and that no program has it open.");
}

// Retries a file operation for 3 s: Windows and virus scanners keep a program's file locked briefly after it exits.
template <class Operation>
std::error_code retry_while_locked(Operation operation) {
  std::error_code error;
  for (int tries = 0; tries < 30; ++tries) {
    operation(error);
    if (!error) break;
    std::this_thread::sleep_for(100ms);
  }
  return error;
}

// Creates missing directories with a fixed mode, so the service's account can enter them whatever the umask.
void make_directories(const fs::path& directory, std::error_code& error) {
  if (fs::exists(directory, error) || directory == directory.parent_path()) return;
  make_directories(directory.parent_path(), error);
  if (fs::create_directory(directory, error)) fs::permissions(directory, kPublicProgram, error);
}

Result<void> replace_file(const fs::path& path, std::string_view bytes, fs::perms permissions) {
  std::error_code error;
  make_directories(path.parent_path(), error);
  if (error) return file_problem("create", path.parent_path(), error);
  const auto draft = fs::path(path) += ".new";
  std::ofstream file(draft, std::ios::binary);
  file << bytes;
  file.close();
  if (!file) error = {errno, std::generic_category()};
  if (!error) fs::permissions(draft, permissions, error);
  if (!error) error = retry_while_locked([&](std::error_code& failure) { fs::rename(draft, path, failure); });
  if (!error) return {};
  std::error_code ignored;
  fs::remove(draft, ignored);
  return file_problem("write", path, error);
}

// Runs os::check_links() on a whole tree before it is removed. On Windows, remove_all would follow a junction that the
// service's account has left among its logs.
Result<void> check_links_below(const fs::path& path) {
  auto checked = os::check_links(path);
  std::error_code error;
  for (fs::recursive_directory_iterator entry(path, error); checked && !error && entry != end(entry);) {
    checked = os::check_links(entry->path());
    if (checked) entry.increment(error);
  }
  return checked;
}

}  // namespace

InstallStep copy_program_step(const fs::path& from, const fs::path& to) {
  const auto image = from == os::own_executable() ? os::own_image() : from;
  const auto action = [=]() -> Result<void> {
    std::ostringstream contents;
    if (!(contents << std::ifstream(image, std::ios::binary).rdbuf())) {
      return file_problem("read", from, {errno, std::generic_category()});
    }
    return replace_file(to, contents.view(), kPublicProgram);
  };
  return {.description = fmt::format("copy {} to {}", printable(path_text(from)), path_text(to)), .action = action};
}

InstallStep write_step(const fs::path& path, const std::string& text) {
  return {.description = fmt::format("write {}:\n{}", path_text(path), trim(text)),
          .action = [=] { return replace_file(path, text, kPublicFile); }};
}

InstallStep snapshot_step(const fs::path& from, const fs::path& to) {
  const auto original = printable(path_text(from));
  const auto action = [=]() -> Result<void> {
    const auto text = os::read_guarded_file(from);  // guarded, since everybody can read the copy
    if (!text) return std::unexpected(text.error());
    return replace_file(to, fmt::format("{}{}\n{}", kSnapshotMark, original, *text), kPublicFile);
  };
  return {.description =
              fmt::format("copy {} to {}\nAfter a change to the original, install again.", original, path_text(to)),
          .action = action};
}

std::optional<std::string> original_of_snapshot(const std::string& file) {
  const auto text = read_text_file(file).value_or("");
  if (!text.starts_with(kSnapshotMark)) return std::nullopt;
  return text.substr(kSnapshotMark.size(), text.find('\n') - kSnapshotMark.size());
}

InstallStep remove_step(const fs::path& path) {
  const auto action = [=]() -> Result<void> {
    if (auto checked = check_links_below(path); !checked) return checked;
    const auto error = retry_while_locked([&](std::error_code& failure) { fs::remove_all(path, failure); });
    if (error) return file_problem("remove", path, error);
    std::error_code not_empty;
    fs::remove(path.parent_path(), not_empty);
    return {};
  };
  return {.description = "remove " + path_text(path), .action = action};
}

InstallStep run_step(const std::vector<std::string>& command, const std::string& shown, const std::string& fix,
                     OnFailure on_failure) {
  const auto action = [=] {
    const auto output = tool_output(command, fix);
    return output ? Result<void>() : std::unexpected(output.error());
  };
  return {.description = "run " + shown, .action = action, .on_failure = on_failure};
}

Result<std::string> tool_output(std::vector<std::string> arguments, const std::string& fix) {
  const auto name = arguments.front();
  const auto path = event::find_program(name);
  if (!path) return problem(fmt::format("{} is not on this machine", name), fix);
  arguments.front() = *path;
  const auto finished = event::run_program(arguments, 3min);
  if (finished && finished->exit_code == 0) return finished->out;
  return problem(fmt::format("{} failed: {}", name, finished ? event::error_summary(*finished) : finished.error()),
                 fix);
}

}  // namespace towline::service
