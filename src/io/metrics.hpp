#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace skerry {

/// One dataset of metrics.h5. It has a row for each entry of its group's `step`.
struct Column {
  enum class Type : uint8_t { float32, float64, int64 };

  Type type = Type::float64;
  int node_axes = 0;  ///< a row is one number, one for each node, or one for each pair of nodes
  std::string description;
  std::vector<double> values{};  ///< NaN where a value is missing
};

/// The whole of metrics.h5, in memory.
struct Metrics {
  static constexpr int format_version = 1;

  std::map<std::string, std::string> attributes;  ///< those that are text
  std::string config;                             ///< the resolved options, as INI text
  std::string inputs;              ///< a fingerprint for each option that names a file, likewise
  std::string effects;             ///< the Effect of each option, likewise; the first release stored none
  std::vector<std::string> hosts;  ///< of each rank
  std::vector<std::string> devices;
  int nodes = 0;
  std::map<std::string, Column> columns;  ///< by "group/name"

  /// Makes an empty column, and its group's `step` if that is new.
  void declare(const std::string& path, Column::Type type, int node_axes, const std::string& description) {
    columns[path] = {type, node_axes, description};
    columns.try_emplace(path.substr(0, path.find('/')) + "/step",
                        Column{Column::Type::int64, 0, "update, from 1"});
  }

  std::vector<double>& values(const std::string& path) { return columns.at(path).values; }
  const std::vector<double>& values(const std::string& path) const { return columns.at(path).values; }

  void append(const std::string& path, double value) { values(path).push_back(value); }
  void append(const std::string& path, const std::vector<double>& row) {
    values(path).insert(values(path).end(), row.begin(), row.end());
  }
};

/// The bytes of an HDF5 file. They are built in memory, so HDF5 takes no lock and meets no full disk.
std::string encode_metrics(const Metrics& metrics);

/// Throws RunError for a damaged file, and InputError for one from a later version of Skerry.
Metrics read_metrics(const std::filesystem::path& path);

}  // namespace skerry
