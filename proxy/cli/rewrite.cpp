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

std::string Revision::changes() const {
  std::string text;
  for (const auto& change : after.changes) text += fmt::format("  {}\n", config::printable(change));
  return text;
}

Result<std::string> Revision::save() const {
  const auto name = config::printable(file);
  if (after.changes.empty()) return fmt::format("{} needs no change.\n", name);
  const auto backup = io::replace_with_backup(config::to_path(file), before,
                                              config::SavedText{.text = after.text, .encoding = encoding}.save());
  if (!backup) return std::unexpected(backup.error());
  return fmt::format("{} is rewritten, and {} has it as it was:\n{}", name,
                     config::printable(config::path_text(*backup)), changes());
}

std::expected<Revision, Exit> revise(cluster::RewriteRequest request) {
  if (cluster::resembles_join_token(request.file)) {
    return std::unexpected(fail(Exit::bad_input, {.what = "that is a join token, not a file",
                                                  .fix = "Save it in a file, or pipe it into `towline rewrite -`."}));
  }
  const bool piped = request.file == "-";
  if (piped) request.file = "stdin";
  const auto bytes = piped ? config::read_text_bytes(std::cin, request.file) : config::read_text_bytes(request.file);
  if (!bytes) return std::unexpected(fail(Exit::bad_input, bytes.error()));
  const auto saved = config::SavedText::open(*bytes);
  if (target::wsl::is_guest()) {
    for (const auto& link : io::list_interfaces().value_or(std::vector<io::Interface>()))
      request.wsl_addresses.push_back(link.network.address);
  }
  auto result = cluster::rewrite(saved.text, request);
  if (!result)
    return std::unexpected(fail(result.error().by_hand ? Exit::failure : Exit::bad_input, result.error().problem));
  return Revision{.file = request.file, .before = *bytes, .encoding = saved.encoding, .after = std::move(*result)};
}

Exit rewrite(const Invocation& invocation) {
  const auto& flags = invocation.cluster;
  const auto address = parse_relay_address(flags.address, "--address");
  if (!address) return fail(Exit::bad_input, address.error());
  if (flags.in_place && invocation.file == "-")
    return fail(Exit::bad_input,
                {.what = "--in-place needs a file, not stdin", .fix = "Name the file, or leave --in-place out."});
  const auto revision = revise({.file = invocation.file,
                                .address = *address,
                                .context = invocation.settings.context.value_or(config::Setting()).text,
                                .controller = flags.controller,
                                .for_wsl = false,
                                .wsl_addresses = {}});
  if (!revision) return revision.error();
  for (const auto& warning : revision->after.warnings) warn(warning);
  if (flags.in_place) {
    const auto saved = revision->save();
    return saved ? print(*saved) : fail(Exit::failure, saved.error());
  }
  // stdout is UTF-8, where the mark of UTF-16 has no place.
  static constexpr std::string_view kMark = "\ufeff";
  std::string_view text = revision->after.text;
  if (revision->encoding != config::SavedText::Encoding::bytes && text.starts_with(kMark))
    text.remove_prefix(kMark.size());
  return print(text);
}

}  // namespace towline::cli
