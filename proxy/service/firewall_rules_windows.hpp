#pragma once

#include "proxy/service/service.hpp"

// A service's rules in Windows Defender Firewall. They all have its name, so one command removes them.
namespace towline::service::firewall_rules {

// Adds the steps that replace the rules for `program` by those that the service needs, and warns if they will not do.
void plan_install(InstallPlan& plan, const ServiceSpec& spec, const std::filesystem::path& program);
void plan_removal(InstallPlan& plan, const std::string& name, const std::filesystem::path& program);

}  // namespace towline::service::firewall_rules
