#include "proxy/service/search_path_windows.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"
#include "proxy/os/win32_windows.hpp"

namespace towline::service::search_path {
namespace {

using Entries = std::vector<std::string>;

constexpr UINT kEachWindowMs = 1000;

const wchar_t* key_under(HKEY root) {
  return root == HKEY_CURRENT_USER ? L"Environment"
                                   : LR"(System\CurrentControlSet\Control\Session Manager\Environment)";
}

std::unexpected<Problem> path_problem(LSTATUS status) {
  return problem("cannot change PATH: " + win32::error_text(static_cast<DWORD>(status)),
                 "Change it by hand, or run towline.exe by its full path.");
}

// As they are written: the variables in them stay unexpanded, and empty ones stay.
Result<Entries> read_entries(HKEY root) {
  std::wstring text(std::size_t{1} << 17U, L'\0');  // four times as long as a variable may be
  auto size = static_cast<DWORD>(text.size() * sizeof(wchar_t));
  const auto status = RegGetValueW(root, key_under(root), L"Path", RRF_RT_REG_SZ | RRF_RT_REG_EXPAND_SZ | RRF_NOEXPAND,
                                   nullptr, text.data(), &size);
  if (status == ERROR_FILE_NOT_FOUND) return Entries();
  if (status != ERROR_SUCCESS) return path_problem(status);
  text.resize(text.find(L'\0'));
  Entries entries;
  for (const auto entry : std::views::split(win32::narrow(text), ';')) entries.emplace_back(entry.begin(), entry.end());
  return entries;
}

Result<void> set_listed(HKEY root, const std::string& directory, bool listed) {
  auto entries = read_entries(root);
  if (!entries) return std::unexpected(entries.error());
  std::erase(*entries, directory);
  if (listed) entries->push_back(directory);
  const auto text = win32::wide(join(*entries, ";"));
  const auto status = RegSetKeyValueW(root, key_under(root), L"Path", REG_EXPAND_SZ, text.c_str(),
                                      static_cast<DWORD>((text.size() + 1) * sizeof(wchar_t)));
  if (status != ERROR_SUCCESS) return path_problem(status);
  // Explorer then gives the new PATH to the programs that it starts.
  SendMessageTimeoutW(HWND_BROADCAST, WM_SETTINGCHANGE, 0, reinterpret_cast<LPARAM>(L"Environment"), SMTO_ABORTIFHUNG,
                      kEachWindowMs, nullptr);
  return {};
}

bool plan_change(InstallPlan& plan, HKEY root, const std::string& directory, bool listed) {
  if ((std::ranges::count(read_entries(root).value_or(Entries()), directory) > 0) == listed) return false;
  plan.steps.push_back(
      {.description = fmt::format("{} {} {} {} PATH", listed ? "add" : "remove", directory, listed ? "to" : "from",
                                  root == HKEY_CURRENT_USER ? "this user's" : "the system's"),
       .action = [=] { return set_listed(root, directory, listed); },
       .on_failure = OnFailure::warn});
  return true;
}

}  // namespace

void plan_add(InstallPlan& plan, HKEY root, const std::filesystem::path& directory) {
  if (!path_text(directory).contains(';') && plan_change(plan, root, path_text(directory), true))
    plan.notes.emplace_back("A new terminal finds it as `towline`.");
}

void plan_remove(InstallPlan& plan, HKEY root, const std::filesystem::path& directory) {
  plan_change(plan, root, path_text(directory), false);
}

}  // namespace towline::service::search_path
