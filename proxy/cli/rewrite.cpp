#include "proxy/cli/rewrite.hpp"

#include <iostream>

#include "proxy/base/text.hpp"
#include "proxy/base/text_file.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/cluster/join_token.hpp"
#include "proxy/discovery/wsl_platform.hpp"
#include "proxy/net/network.hpp"
#include "proxy/os/process.hpp"
#include "proxy/os/replace_file.hpp"

namespace towline::cli {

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
    return std::unexpected(fail(Exit::bad_input, {.what = "that is a join token, not a file",
                                                  .fix = "Save it in a file, or pipe it into `towline rewrite -`."}));
  }
  const bool piped = request.file == "-";
  if (piped) request.file = "stdin";
  const auto bytes = piped ? read_text_bytes(std::cin, request.file) : read_text_bytes(request.file);
  if (!bytes) return std::unexpected(fail(Exit::bad_input, bytes.error()));
  const auto saved = SavedText::open(*bytes);
  if (discovery::wsl::is_guest()) {
    for (const auto& link : net::list_interfaces().value_or(std::vector<net::Interface>()))
      request.wsl_addresses.push_back(link.network.address);
  }
  auto result = cluster::rewrite(saved.text, request);
  if (!result)
    return std::unexpected(fail(result.error().by_hand ? Exit::failure : Exit::bad_input, result.error().problem));
  return FileRewrite{.file = request.file, .before = *bytes, .encoding = saved.encoding, .after = std::move(*result)};
}

Exit rewrite(const Invocation& invocation) {
  const auto& flags = invocation.cluster;
  const auto address = parse_relay_address(flags.address, "--address");
  if (!address) return fail(Exit::bad_input, address.error());
  if (flags.in_place && invocation.file == "-")
    return fail(Exit::bad_input,
                {.what = "--in-place needs a file, not stdin", .fix = "Name the file, or leave --in-place out."});
  const auto file_rewrite = plan_rewrite({.file = invocation.file,
                                          .address = *address,
                                          .context = invocation.settings.process.text("context"),
                                          .controller = flags.controller,
                                          .for_wsl = false,
                                          .wsl_addresses = {}});
  if (!file_rewrite) return file_rewrite.error();
  for (const auto& warning : file_rewrite->after.warnings) warn(warning);
  if (flags.in_place) {
    const auto saved = file_rewrite->save();
    return saved ? print(*saved) : fail(Exit::failure, saved.error());
  }
  // stdout is UTF-8, so drop the byte order mark of a UTF-16 file.
  static constexpr std::string_view kMark = "\ufeff";
  std::string_view text = file_rewrite->after.text;
  if (file_rewrite->encoding != SavedText::Encoding::bytes && text.starts_with(kMark)) text.remove_prefix(kMark.size());
  return print(text);
}

}  // namespace towline::cli
