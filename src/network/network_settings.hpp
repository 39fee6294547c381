#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/options.hpp"
#include "network/gpus.hpp"
#include "network/pipeline.hpp"
#include "network/region_table.hpp"
#include "network/stack.hpp"

namespace skerry {

/// A number for each region, where "" stands for all that are not named.
using ByRegion = std::map<std::string, double>;

/// The options under [network]. Bandwidth and latency each come from the latest source that gives them:
/// their own option, a preset or a matrix.
struct NetworkSettings {
  /// `stored_matrix`, if there is one, stands for the file that network.matrix names, which may be gone.
  explicit NetworkSettings(Options& options, std::string stored_matrix = "");

  Section section;
  PipelineSettings pipeline;
  std::filesystem::path matrix;
  std::string matrix_text;
  RegionTable table;  ///< what that text says
  std::vector<std::string> regions;
  std::optional<double> bits_per_s;  ///< nothing where the matrix gives it, here and below
  std::optional<double> latency_s;
  double efficiency;
  std::vector<double> client_bits_per_s;
  std::vector<double> client_latency_s;
  ByRegion uplinks;
  std::optional<double> host_bits_per_s;
  Stack stack;                ///< with the options that change it
  std::string server_region;  ///< empty for that of node 0
  std::optional<double> server_bits_per_s;
  std::optional<double> step_time_s;
  double least_step_time_s;
  std::vector<double> flops_per_s;
  std::vector<const Gpu*> gpus;
  std::vector<double> gpus_per_node;
  std::vector<double> slowdown;
  double jitter;
  std::optional<int64_t> parameters;  ///< plan.parameters
  bool scales_flops;
  ByRegion egress_prices;  ///< per gigabyte
  ByRegion node_prices;    ///< per hour

 private:
  void read_links(Options& options, std::string stored_matrix);
  void read_speeds();
};

/// Whether an option describes the simulated network, how a pipeline lies on it, or the size at which the
/// model is timed on it.
bool is_network_key(const std::string& key);

/// Whether it is one of those that change no time.
bool is_price_key(const std::string& key);

}  // namespace skerry
