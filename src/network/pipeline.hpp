#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/options.hpp"
#include "network/model_chain.hpp"

namespace skerry {

/// The options under [pipeline] that the clock needs. A run's config has only those that were given.
struct PipelineSettings {
  explicit PipelineSettings(Options& options);

  Section section;
  int stages;
  std::optional<int64_t> micro_batches;
  bool is_gpipe;
  std::vector<std::string> regions;  ///< of each stage, or of each stage of each node in turn
};

/// How each node's model is cut into stages, and its batch into micro-batches.
class Pipeline {
 public:
  /// Weights that two stages both hold, and whose gradients they add up in each step.
  struct Tie {
    int first;
    int last;
    int64_t bytes;
  };

  /// `batches` has each node's. Throws InputError.
  Pipeline(const PipelineSettings& settings, ModelChain chain, std::vector<int64_t> batches);

  int stages() const { return static_cast<int>(last_blocks_.size()); }
  int64_t micro_batches() const { return micro_batches_; }
  bool is_gpipe() const { return is_gpipe_; }

  /// Of each stage.
  const std::vector<int>& last_blocks() const { return last_blocks_; }
  const std::vector<double>& flop_shares() const { return flop_shares_; }

  /// The share of those weights that each stage holds. Tied weights count twice.
  std::vector<double> shares_of(const std::vector<HeldWeights>& weights) const;
  const std::vector<double>& weight_shares() const { return weight_shares_; }
  const std::vector<Tie>& ties() const { return ties_; }

  /// Of one micro-batch's activations, or their gradients, between the stages `cut` and `cut + 1`.
  int64_t message_values(int node, int cut) const {
    return batches_[node] / micro_batches_ * chain_.values[last_blocks_[cut]];
  }
  int64_t message_bytes(int node, int cut) const;
  bool has_codec() const { return !chain_.coded_bytes.empty(); }

  /// For a summary.
  std::string describe() const;

 private:
  int stage_of(int segment) const;

  ModelChain chain_;
  std::vector<int64_t> batches_;
  int64_t micro_batches_ = 1;
  bool is_gpipe_;
  std::vector<int> last_blocks_;
  std::vector<double> flop_shares_;
  std::vector<double> weight_shares_;
  std::vector<Tie> ties_;
};

/// Cuts the costs into that many runs, none empty, of which the largest is as small as it can be. Returns the
/// place of each run's last cost.
std::vector<int> balanced_ends(const std::vector<double>& costs, int runs);

/// By default a batch has up to this many micro-batches for each stage, as GPipe advises (Huang et al. 2019).
inline constexpr int64_t usual_micro_batches = 4;

}  // namespace skerry
