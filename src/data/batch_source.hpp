#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <tuple>

#include "base/node_weights.hpp"
#include "base/options.hpp"
#include "skerry/dataset.hpp"

namespace skerry {

/// The options under [data] that hold for any kind of data.
struct DataSettings {
  explicit DataSettings(Options& options);

  static std::vector<std::string> kinds();
  static std::vector<int64_t> read_batches(const Section& section);

  Section section;
  std::string kind = section.choice("kind", "auto", kinds(),
                                    "the kind of data; auto goes by the other options and the files");
  std::vector<int64_t> batches = read_batches(section);  ///< one for all nodes, or one for each
  std::optional<int64_t> global_batch =
      section.integer_or("global-batch", "none", "examples per step over all nodes, in place of data.batch",
                         Range::between(1, 1e8));
  std::optional<int64_t> micro_batch =
      section.with_effect(Effect::rounding)
          .integer_or("micro-batch", "auto", "examples per forward pass; auto is the most that fit",
                      Range::between(1, 1e15));
  bool remeasure = section.with_effect(Effect::launch)
                       .flag("remeasure", false, "find the automatic micro-batch anew, not in the cache");
  bool shuffle = section.flag("shuffle", true, "a fresh order of the examples in each epoch");
  std::string partition =
      section.choice("partition", "iid", {"iid", "contiguous", "dirichlet", "labels", "per-file"},
                     "how examples are shared among the nodes or clients");
  double alpha = section.real("alpha", 0.5, "the Dirichlet partition's concentration; smaller is less even",
                              Range::between(1e-6, 1e9));
  int64_t min_examples = read_for("dirichlet", "min-examples", 1,
                                  "the fewest examples that the Dirichlet partition gives a node or client");
  int64_t labels = read_for("labels", "labels", 2, "labels per node or client, in the partition by labels");

 private:
  int64_t read_for(const char* way, const char* name, int64_t fallback, const char* help) const;
};

/// Who has data. Unless clients are sampled, each node is its own client.
struct Owners {
  int nodes;
  int clients = nodes;
  bool train_by_epoch = false;
};

/// One client's round on one node.
struct Turn {
  int client;
  int64_t first_step;
  int64_t updates;
  int64_t first_batch = first_step;  ///< among the client's batches

  int64_t last_step() const { return first_step + updates - 1; }

  static auto fields(auto& self) {
    return std::tie(self.client, self.first_step, self.updates, self.first_batch);
  }
};

/// A run's data, shared among its nodes.
class BatchSource {
 public:
  /// Opens the data. Throws InputError.
  BatchSource(const DataSettings& settings, Options& options, const Owners& owners, const Key& key,
              const std::map<std::string, std::string>& model_notes = {});

  const Data& data() const { return data_; }
  const DataShape& shape() const { return data_.shape; }
  int64_t batch(int node) const { return batches_[are_clients_apart_ ? 0 : node]; }
  int64_t largest_batch() const { return std::ranges::max(batches_); }
  int64_t global_batch() const { return global_batch_; }

  const NodeWeights& weights() const { return weights_; }

  bool gives_pairs() const;
  int64_t val_examples() const { return data_.val ? data_.val->size() : 0; }

  /// How many examples each node has. Where they draw on one set, that is their batch's share of it.
  /// A seat for sampled clients has their mean, or 0 where that would open them all.
  std::vector<double> shares() const;

  /// Of all clients, which this opens.
  int64_t examples() const;

  /// Throws InputError if it has none.
  int64_t examples_of(int client) const;

  bool is_sampled() const { return owners_.clients > owners_.nodes; }

  /// For the first clients of a partition that goes by labels, how many examples of each label they have.
  const std::vector<std::vector<double>>& label_counts() const { return label_counts_; }

  /// Validation data for each of these clients: its own, or else up to `count` examples that are like its
  /// own.
  std::vector<SharedDataset> val_of(const std::vector<int64_t>& clients, int64_t count) const;

  /// For a branch: the nodes had been dealt `position` examples between them by the end of `step`.
  void start_after(int64_t step, int64_t position) {
    first_step_ = step;
    first_position_ = position;
  }

  int64_t first_step() const { return first_step_; }
  int64_t first_position() const { return first_position_; }

  /// A pure function of the node and the step. `count` may ask for only the first examples.
  Batch load(int node, int64_t step, std::optional<int64_t> count = {}) const;

  /// Where clients train by epoch, each turn goes through fresh orders, and an epoch's last batch may be
  /// smaller. It is brought up to `least` examples with those before it, or else with repeats.
  Batch load(const Turn& turn, int64_t step, int64_t least = 1) const;

 private:
  void partition(const DataSettings& settings);
  void share_by_label(const DataSettings& settings, const SharedDataset& whole);
  const SharedDataset& set_of(int client) const { return data_.train[data_.train.size() == 1 ? 0 : client]; }
  std::vector<int64_t> choose(int node, int64_t own_step) const;

  Owners owners_;
  bool are_clients_apart_;  // each has a fixed share, even of one shuffled set
  std::vector<int64_t> batches_;
  int64_t global_batch_;
  NodeWeights weights_;
  bool shuffle_;
  Key key_;
  Data data_;
  std::vector<std::vector<double>> label_counts_;
  int64_t first_step_ = 0;
  int64_t first_position_ = 0;
};

}  // namespace skerry
