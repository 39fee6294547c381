#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "skerry/codec.hpp"
#include "skerry/model.hpp"

namespace skerry {

/// The entry of a model's metadata that says which subspace it was trained through.
inline constexpr const char* subspace_note = "subspace";

/// What happens to the activations and their gradients where a pipeline cuts a model.
class Cuts {
 public:
  /// The shared subspace of Protocol Models (Ramasinghe et al. 2025, arXiv 2506.01260).
  struct Subspace {
    int64_t rank;
    int64_t vocab;
    uint64_t seed;
  };

  /// `blocks` are those after which it cuts. With no `micro_batches`, the batch is not cut into messages.
  Cuts(std::vector<int> blocks, std::optional<int64_t> micro_batches, std::shared_ptr<const Codec> codec);
  Cuts(std::vector<int> blocks, std::optional<int64_t> micro_batches, const Subspace& subspace);

  /// The subspace that weights with this metadata need, or null.
  static std::unique_ptr<const Cuts> of_weights(const std::map<std::string, std::string>& metadata);

  /// Its text in a model's metadata, or "" if it has a codec.
  std::string subspace() const;
  uint64_t seed() const { return subspace_.value().seed; }

  /// Of a message with that many values, for that many tokens.
  int64_t bytes(int64_t values, int64_t tokens) const;

  /// The examples in a message, if the batch is cut into those.
  std::optional<int64_t> message_examples(int64_t batch) const;

  /// For a pass on these inputs. A codec acts only in training, but a subspace is part of the model.
  /// `crossed` counts the cuts that the pass comes to.
  Pass::AtCuts of_pass(const Tensor& inputs, bool training,
                       const std::shared_ptr<size_t>& crossed = {}) const;

  size_t count() const { return blocks_.size(); }

 private:
  struct Tables {
    Tensor basis;  ///< [width, rank], with orthonormal columns
    Tensor fixed;  ///< [vocab, width]
  };

  Tensor through_subspace(const Tensor& x, const Tensor& tokens) const;
  const Tables& tables_for(const Tensor& x) const;

  std::vector<int> blocks_;
  std::optional<int64_t> micro_batches_;
  std::shared_ptr<const Codec> codec_;
  std::optional<Subspace> subspace_;
  mutable std::map<std::pair<int64_t, std::string>, Tables> tables_;  // by width and device
};

}  // namespace skerry
