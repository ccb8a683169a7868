#include "proxy/io/replace_file.hpp"
#include "proxy/io/win32_windows.hpp"

namespace towline::io {

Error create_like(const std::filesystem::path& model, const std::filesystem::path& path, std::string_view bytes) {
  const auto rights = win32::access_list(model);  // none on FAT
  SECURITY_ATTRIBUTES security{
      .nLength = sizeof(security), .lpSecurityDescriptor = rights.get(), .bInheritHandle = FALSE};
  auto file = win32::open_alone(path, CREATE_NEW, &security);
  if (file && win32::write_through(file.get(), bytes)) return {};
  const auto error = Error::from_system(static_cast<int>(GetLastError()));
  if (std::exchange(file, nullptr)) DeleteFileW(path.c_str());
  return error;
}

Error move_over(const std::filesystem::path& from, const std::filesystem::path& to) {
  return win32::move_over(from, to) ? Error() : Error::from_system(static_cast<int>(GetLastError()));
}

}  // namespace towline::io
