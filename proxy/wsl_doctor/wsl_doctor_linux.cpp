#include "proxy/wsl_doctor/wsl_doctor.hpp"

namespace towline::wsl_doctor {

Result<cluster::Report> examine(const Options& /*options*/) {
  return problem("`doctor wsl` checks a Windows host, and this is Linux",
                 "Run the Windows build, which also works from a shell in WSL: towline.exe doctor wsl");
}

}  // namespace towline::wsl_doctor
