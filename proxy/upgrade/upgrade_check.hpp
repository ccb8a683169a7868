#pragma once

#include "proxy/upgrade/successor.hpp"

// Before an upgrade, the running process asks the new program whether it can take over. This is both sides of that.
namespace towline::upgrade {

// The hidden command that answers. After `--`, it takes the command line that the program would run with.
constexpr const char* kCheckCommand = "check-handover";

// The answer's first line, which is printed before anything can fail.
std::string introduction(std::string_view version);
// Its second line, for a configuration that the program accepts.
std::string acceptance(const config::Config& config, const std::vector<route::PortKey>& ports,
                       const Successor::Keys& keys);

// Runs `command`'s program to ask it. It blocks.
Result<Successor> ask_new_program(const std::vector<std::string>& command);

}  // namespace towline::upgrade
