#include "proxy/cli/rewrite.hpp"

#include <iostream>

#include "proxy/base/text.hpp"
#include "proxy/base/text_file.hpp"
#include "proxy/cli/load_config.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/cluster/distributions/table.hpp"
#include "proxy/cluster/rewrite/join_token.hpp"
#include "proxy/discovery/wsl_platform.hpp"
#include "proxy/net/network.hpp"
#include "proxy/os/replace_file.hpp"

namespace towline::cli {
namespace {

struct RewriteOptions : ConfigOptions {
  std::string address;
  std::string controller;
  bool in_place = false;
};

Exit rewrite(const RewriteOptions& options) {
  const auto address = parse_relay_address(options.address, "--address");
  if (!address) return fail(Exit::bad_input, address.error());
  if (options.in_place && options.file == "-")
    return fail(Exit::bad_input,
                {.what = "--in-place needs a file, not stdin", .fix = "Name the file, or leave --in-place out."});
  const auto file_rewrite = plan_rewrite({.file = options.file,
                                          .address = *address,
                                          .context = options.settings.process.text("context"),
                                          .controller = options.controller,
                                          .for_wsl = false,
                                          .wsl_addresses = {}});
  if (!file_rewrite) return file_rewrite.error();
  for (const auto& warning : file_rewrite->after.warnings) warn(warning);
  if (options.in_place) {
    const auto saved = file_rewrite->save();
    return saved ? print(*saved) : fail(Exit::failure, saved.error());
  }
  // stdout is UTF-8, so drop the byte order mark of a UTF-16 file.
  static constexpr std::string_view kMark = "\ufeff";
  std::string_view text = file_rewrite->after.text;
  if (file_rewrite->encoding != SavedText::Encoding::bytes && text.starts_with(kMark)) text.remove_prefix(kMark.size());
  return print(text);
}

}  // namespace

std::string FileRewrite::changes() const {
  std::string text;
  for (const auto& change : after.changes) text += fmt::format("  {}\n", printable(change));
  return text;
}

Result<std::string> FileRewrite::save() const {
  const auto name = printable(file);
  if (after.changes.empty()) return fmt::format("{} needs no change.\n", name);
  const auto backup =
      os::replace_with_backup(to_path(file), before, SavedText{.text = after.text, .encoding = encoding}.save());
  if (!backup) return std::unexpected(backup.error());
  return fmt::format("{} is rewritten, and {} has it as it was:\n{}", name, printable(path_text(*backup)), changes());
}

std::expected<FileRewrite, Exit> plan_rewrite(cluster::RewriteRequest request) {
  if (cluster::resembles_join_token(request.file)) {
    return failed(Exit::bad_input, {.what = "that is a join token, not a file",
                                    .fix = "Save it in a file, or pipe it into `towline rewrite -`."});
  }
  const bool piped = request.file == "-";
  if (piped) request.file = "stdin";
  const auto bytes = piped ? read_text_bytes(std::cin, request.file) : read_text_bytes(request.file);
  if (!bytes) return failed(Exit::bad_input, bytes.error());
  const auto saved = SavedText::open(*bytes);
  if (discovery::wsl::is_guest()) {
    for (const auto& link : net::list_interfaces().value_or(std::vector<net::Interface>()))
      request.wsl_addresses.push_back(link.network.address);
  }
  auto result = cluster::rewrite(saved.text, request, cluster::file_formats());
  if (!result) return failed(result.error().by_hand ? Exit::failure : Exit::bad_input, result.error().problem);
  return FileRewrite{.file = request.file, .before = *bytes, .encoding = saved.encoding, .after = std::move(*result)};
}

void declare_rewrite(Command& command) {
  auto& options =
      command.runs(rewrite, fmt::format("It knows the configuration of {}; a kubeconfig and a\ntalosconfig; a k0s join "
                                        "token; and Juju's controllers.yaml. Example:\n"
                                        "  towline rewrite k0s.yaml --address 192.168.1.20 --in-place",
                                        cluster::configured_programs(cluster::file_formats(), "and")));
  command.operand("FILE", &options.file, "The file, or - for stdin");
  declare_relay_address(command, &options.address);
  command.flag("--in-place", &options.in_place, "Change the file, and keep a backup, instead of printing it");
  command.settings(config::command::kRewrite, &options.settings);
  command.option("--controller", "NAME", &options.controller, "Of Juju's (default: the current one)");
  command.common_flags();
}

}  // namespace towline::cli
