#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include "proxy/os/process.hpp"

int main(int argc, char** argv) {
  towline::os::prepare_process(argc, argv);
  return doctest::Context(argc, argv).run();
}
