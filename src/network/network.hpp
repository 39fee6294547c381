#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/options.hpp"
#include "network/links.hpp"
#include "skerry/key.hpp"

namespace skerry {

/// The options under [network]. Bandwidth and latency each come from the latest source that gives them:
/// their own option, a preset or a matrix.
struct NetworkSettings {
  /// `stored_matrix`, if there is one, stands for the file that network.matrix names, which may be gone.
  explicit NetworkSettings(Options& options, std::string stored_matrix = "");

  Section section;
  std::filesystem::path matrix;
  std::string matrix_text;
  std::vector<std::string> regions;
  std::optional<double> bits_per_s;  ///< nothing where the matrix gives it, here and below
  std::optional<double> latency_s;
  double efficiency;
  std::optional<double> step_time_s;
  std::vector<double> slowdown;
  double jitter;
};

/// How fast the nodes compute, and how fast the links between them are.
class Network {
 public:
  /// `step_flops` is a node's work in a step, for where network.step-time is automatic. Throws InputError.
  Network(const NetworkSettings& settings, int nodes, double step_flops, const Key& key);

  int nodes() const { return static_cast<int>(slowdown_.size()); }
  Link link(int from, int to) const { return links_[region_[from] * regions_ + region_[to]]; }
  int64_t compute_ns(int node, int64_t step) const;

  /// For a summary.
  std::string describe() const;

 private:
  void lay_links(const NetworkSettings& settings);

  std::vector<double> slowdown_;
  int64_t step_time_ns_;
  double jitter_;
  Key key_;
  std::vector<size_t> region_;  // of each node
  size_t regions_ = 1;
  std::vector<Link> links_;
  std::string link_words_;
};

}  // namespace skerry
