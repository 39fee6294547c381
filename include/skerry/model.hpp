#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "skerry/dataset.hpp"
#include "skerry/error.hpp"
#include "skerry/kernels.hpp"
#include "skerry/key.hpp"
#include "skerry/layout.hpp"
#include "skerry/registry.hpp"
#include "skerry/section.hpp"
#include "skerry/series.hpp"

namespace skerry {

/// Stands for a declared weight or buffer. The default one stands for none, such as a bias that is off.
struct Weight {
  enum class Kind : uint8_t { weight, statistic, counter };

  Kind kind = Kind::weight;
  int slot = -1;
};

struct Layer {
  Weight weight;
  Weight bias;
};

/// Fills a weight, given as a CPU tensor, with its starting values.
using Init = std::function<void(const Tensor& weight, const Key& key)>;
Init normal_init(double deviation);
Init constant_init(double value);

/// The contents of model.init. The tensors are read-only.
struct SavedModel {
  std::map<std::string, Tensor> tensors;
  std::map<std::string, std::string> metadata;  ///< from Skerry, it has the [model] options, as "model.width"
};

/// What a model's constructor works with. It declares tensors, under their names in safetensors files, and
/// allocates no weights. It is also rehearsed, to list its options.
class ModelSetup {
 public:
  virtual ~ModelSetup() = default;

  /// The section [model].
  virtual const Section& options() const = 0;
  virtual const DataShape& data() const = 0;

  /// The same on every rank.
  virtual const Key& key() const = 0;

  /// Empty with no model.init. The constructor may bring a foreign file into the model's own form here.
  virtual SavedModel& saved() = 0;

  /// `block` is the repeated layer that it belongs to, or Slot::no_block.
  virtual Weight weight(std::string name, std::vector<int64_t> shape, Init init, int block) = 0;

  /// Has the optimizer train a declared weight at other settings than the user's.
  virtual void scale(Weight weight, const Scaling& scaling) = 0;

  /// State that the model changes by itself, such as BatchNorm's, held as float32 or int64. Nodes average it
  /// whenever they communicate, and no optimizer sees it.
  virtual Weight buffer(std::string name, const Tensor& initial) = 0;

  /// A CPU tensor that the model keeps and never changes, such as a frozen weight. model.init fills it in
  /// place, and it is saved with the weights.
  virtual void constant(std::string name, const Tensor& value) = 0;

  /// Another name for what was declared as `first_name`. Files may use either.
  virtual void tie(std::string name, const std::string& first_name, bool is_saved) = 0;

  /// Declares the dataset model/<name>, for Pass::record(). With `entries`, it has that many numbers per node
  /// and step.
  virtual Series series(const std::string& /*name*/, const std::string& /*description*/,
                        int64_t /*entries*/) {
    throw RunError("this ModelSetup cannot hold a series");
  }

  /// Tells the user, once and before training, of something that is allowed but probably not meant.
  virtual void warn(const std::string& /*message*/) {}
};

/// One model's tensors, by Weight::Kind.
struct ModelTensors {
  std::vector<Tensor> weights;
  std::vector<Tensor> statistics;
  std::vector<Tensor> counters;

  /// Undefined for the default Weight.
  Tensor operator[](Weight weight) const {
    const auto& all = weight.kind == Weight::Kind::weight      ? weights
                      : weight.kind == Weight::Kind::statistic ? statistics
                                                               : counters;
    return weight.slot < 0 ? Tensor() : all.at(weight.slot);
  }
};

/// A model whose blocks follow each other, as a pipeline needs it. Segment i ends with block i, and a last
/// segment is all that follows the blocks.
struct BlockOutline {
  std::vector<double> flops;    ///< of each segment, in any unit
  std::vector<int64_t> values;  ///< that each block hands on, for one example

  /// The first and the last segment that use a weight, by its slot. Any other weight is taken to be used
  /// where it is declared.
  std::map<int, std::pair<int, int>> uses{};

  /// The numbers of constant values, by the first and the last segment that use them. If this is empty, they
  /// are taken to be spread like the weights.
  std::map<std::pair<int, int>, double> constants{};
};

/// One forward pass over one node's tensors.
class Pass {
 public:
  Pass(const ModelTensors& tensors, const Kernels& kernels, bool training, Key key, Portion portion = {})
      : tensors_(&tensors), kernels_(&kernels), training_(training), key_(key), portion_(portion) {}

  Tensor operator[](Weight weight) const { return (*tensors_)[weight]; }
  Affine operator[](const Layer& layer) const { return {(*this)[layer.weight], (*this)[layer.bias]}; }

  const Kernels& kernels() const { return *kernels_; }
  bool training() const { return training_; }
  const Key& key() const { return key_; }

  /// A fresh mask at each call, and no dropout in evaluation.
  Dropout dropout(double rate) { return {training_ && drops_ ? rate : 0, key_.fold(dropouts_++), portion_}; }

  /// A model that has an outline puts each block's output through this, so that a pipeline's codec can act on
  /// it.
  Tensor hand_on(int block, const Tensor& x) const { return at_cuts_ ? at_cuts_(block, x) : x; }

  /// Empty unless something happens at a cut.
  using AtCuts = std::function<Tensor(int block, const Tensor& x)>;
  const AtCuts& at_cuts() const { return at_cuts_; }
  void set_at_cuts(AtCuts at_cuts) { at_cuts_ = std::move(at_cuts); }

  /// In training, sets this step's entry of a series to the mean over the micro-batches. This does not wait
  /// for the device.
  void record(Series series, const Tensor& values) {
    recorded_[series.index] = values.detach().to(at::kDouble, /*non_blocking=*/false, /*copy=*/true);
  }
  const std::map<size_t, Tensor>& recorded() const { return recorded_; }

  /// In evaluation, a classifier sets this to the share of the batch that it got right.
  Tensor accuracy;

  /// A model may set this scalar where only the pass shows what its mean is over. It corrects
  /// Model::loss_weight().
  Tensor loss_weight;

 private:
  friend class ModelRunner;

  const ModelTensors* tensors_;
  const Kernels* kernels_;
  bool training_;
  Key key_;
  Portion portion_;
  AtCuts at_cuts_;
  bool drops_ = true;
  int64_t dropouts_ = 0;
  std::map<size_t, Tensor> recorded_;
};

/// A function from tensors and a batch to a loss. One instance serves all the nodes of a rank, so it
/// keeps nothing between calls. LibTorch's default generator is seeded from the pass's key before each.
class Model {
 public:
  virtual ~Model() = default;

  /// The mean loss over the batch, as a scalar.
  virtual Tensor loss(Pass& pass, const Batch& batch) const = 0;

  /// What that mean is taken over, and so how much the batch counts among micro-batches or validation
  /// batches. `batch` is on the CPU.
  virtual double loss_weight(const Batch& batch) const { return static_cast<double>(batch.scored_targets()); }

  /// For `skerry sample`: the logits of the token that follows each row of `tokens`.
  virtual Tensor next_logits(Pass& /*pass*/, const Tensor& /*tokens*/) const {
    throw InputError("this kind of model cannot write text");
  }

  /// Roughly the memory that training on one example takes beside the weights; 0 if unknown.
  virtual double activation_bytes() const { return 0; }

  /// The FLOPs of training on one example, beyond 6 for each weight and token. For the simulated clock.
  virtual double extra_flops() const { return 0; }

  /// For a pipeline, given some examples on the CPU. It has no blocks unless the model can be cut.
  virtual BlockOutline outline(const Batch& /*examples*/) const { return {}; }
};

using ModelFactory = std::function<std::unique_ptr<Model>(ModelSetup&)>;
Registry<ModelFactory>& models();

/// Define one at namespace scope to make T, constructed from a ModelSetup, a value of model.kind.
template <class T>
struct RegisterModel {
  RegisterModel(const std::string& name, const std::string& summary) {
    models().add(name, summary, [](ModelSetup& setup) { return std::make_unique<T>(setup); });
  }
};

}  // namespace skerry
