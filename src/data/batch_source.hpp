#pragma once

#include <optional>
#include <string>

#include "base/options.hpp"
#include "skerry/dataset.hpp"

namespace skerry {

/// The options under [data] that hold for any kind of data.
struct DataSettings {
  explicit DataSettings(Options& options);

  Section section;
  std::string kind;
  int64_t batch;
  std::optional<int64_t> global_batch;
  std::optional<int64_t> micro_batch;
  bool remeasure;
  bool shuffle;
  std::string partition;
  double alpha;
};

/// A run's data, shared among its nodes.
class BatchSource {
 public:
  /// Opens the data. Throws InputError.
  BatchSource(const DataSettings& settings, Options& options, int nodes, const Key& key);

  const Data& data() const { return data_; }
  const DataShape& shape() const { return data_.shape; }
  int64_t batch() const { return batch_; }
  int64_t val_examples() const { return data_.val ? data_.val->size() : 0; }

  /// How many examples each node has. Where they draw on one set, that is an equal share of it.
  std::vector<double> shares() const;
  int64_t examples() const;

  /// A pure function of the node and the step. `count` may ask for only the first examples.
  Batch load(int node, int64_t step, std::optional<int64_t> count = {}) const;

 private:
  void partition(const DataSettings& settings);

  int nodes_;
  int64_t batch_;
  bool shuffle_;
  Key key_;
  Data data_;
};

}  // namespace skerry
