#pragma once

#include "proxy/route/route_table.hpp"

namespace towline::server {

// A configuration, read and checked.
struct LoadedConfig {
  std::shared_ptr<const config::Config> config;
  kube::Kubeconfig kubeconfig;
};

// Loads the configuration. It runs on another thread, so it must own everything that it uses.
using LoadConfig = std::function<Result<LoadedConfig>()>;

// Rereads the configuration file off the loop, and passes the new RouteTable to `on_adopt`. One reload runs at a time.
class Reloader {
 public:
  using Done = std::function<void(const Result<std::string>&)>;
  // Puts a new RouteTable into use. On failure the running one stays. Returns how many streams that has reset.
  using Adopt = std::function<Result<std::size_t>(std::unique_ptr<route::RouteTable>&)>;

  // `first` is what the process was started with. `file` is as the user wrote it, and empty if there is none.
  Reloader(route::SharedState& shared, std::shared_ptr<const config::Config> first, std::string file, LoadConfig load,
           Adopt on_adopt);

  // Requests a reload. `done` gets the result of one that starts after this call, never of one already running.
  void request(Done done);

  void set_counts(std::uint64_t successes, std::uint64_t failures) {
    successes_ = successes;
    failures_ = failures;
  }

  // The configuration file's absolute path; empty if there is no file.
  [[nodiscard]] const std::string& file() const { return file_; }
  [[nodiscard]] std::uint64_t successes() const { return successes_; }
  [[nodiscard]] std::uint64_t failures() const { return failures_; }
  // The last reload's error; empty if it succeeded.
  [[nodiscard]] const std::string& error() const { return error_; }

 private:
  void read();
  void adopt();
  void finish(const Result<void>& result, std::vector<std::string> remarks = {});

  route::SharedState& shared_;
  std::shared_ptr<const config::Config> first_;
  std::string given_file_;
  LoadConfig load_;
  Adopt adopt_;
  std::vector<Done> served_;
  std::vector<Done> waiting_;
  std::unique_ptr<route::RouteTable> table_;
  std::uint64_t successes_ = 0;
  std::uint64_t failures_ = 0;
  std::string file_;
  std::optional<std::string> original_;  // the original's path, if the file is a service's copy
  std::string error_;
  event::Work reader_;
};

}  // namespace towline::server
