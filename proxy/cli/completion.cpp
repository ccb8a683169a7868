// The hidden command behind the completion of every shell.
#include <algorithm>
#include <map>

#include "config/presets.hpp"
#include "proxy/base/text.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/cluster/doctor/report.hpp"

namespace towline::cli {
namespace {

using Words = std::vector<std::string>;

struct CompletionOptions : CommonOptions {
  std::string begun;  // after a colon, since some shells drop an empty argument
  Words before;
};

// The choices after that flag or command. Nullopt if it has no fixed ones.
std::optional<Words> choices_after(const std::string& word) {
  const auto words = [](const auto& names) { return Words(names.begin(), names.end()); };
  const std::map<std::string, Words> choices{
      {"--preset", config::preset_names()},          {"--for", cluster::use_names()},
      {"--health", words(config::kHealthKinds)},     {"--encrypt", words(config::kEncryptionNames)},
      {"--log-level", words(log::kLevelNames)},      {"log-level", words(log::kLevelNames)},
      {"--log-format", words(log::kFormatNames)},    {"bootstrap", words(kBootstrapKinds)},
      {"--", {"forward", "gateway", "agent", "run"}}};
  return choices.contains(word) ? std::optional(choices.at(word)) : std::nullopt;
}

Words words_after(const Words& before, bool wants_flag) {
  Words path;
  auto command = vocabulary_of(path);
  for (const auto& word : before) {
    if (word == "--" && (path.empty() || path.front() != "service")) return {};  // another program's words follow
    if (word == "--") {
      path.clear();
    } else if (word != "help" && std::ranges::count(command.commands, word) > 0) {
      path.push_back(word);
    } else {
      continue;
    }
    command = vocabulary_of(path);
  }
  if (wants_flag) return command.flags;
  if (before.empty()) return command.commands;
  if (auto choices = choices_after(before.back())) return std::move(*choices);
  return before.back().starts_with('-') ? Words() : command.commands;
}

Exit complete(const CompletionOptions& options) {
  const auto begun = std::string_view(options.begun).substr(std::min<std::size_t>(options.begun.size(), 1));
  std::string lines;
  for (const auto& word : words_after(options.before, begun.starts_with('-'))) {
    if (word.starts_with(begun)) lines += word + "\n";
  }
  return print(lines);
}

}  // namespace

void declare_complete(Command& command) {
  auto& options = command.runs(complete);
  command.operand("BEGUN", &options.begun, "");
  command.optional_operand("COMMAND", &options.before, "");
}

}  // namespace towline::cli
