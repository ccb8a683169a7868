#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include "proxy/cluster/distributions/table.hpp"
#include "proxy/os/process.hpp"

int main(int argc, char** argv) {
  towline::os::prepare_process(argc, argv);
  towline::config::define_presets(towline::cluster::presets());
  return doctest::Context(argc, argv).run();
}
