#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "models/model_file.hpp"
#include "models/module.hpp"
#include "skerry/model.hpp"
#include "state/replica.hpp"

namespace skerry {

struct ModelSeries {
  std::string name;
  std::string description;
  int64_t entries;
};

/// A model and what it declared. It holds no weights, so it costs nothing even for one that cannot fit.
class ModelSpec final : private ModelSetup {
 public:
  /// `init` must outlive this. Throws InputError unless it is empty or holds exactly this model.
  ModelSpec(const std::string& kind, Options& options, DataShape data, const ModelFile& init, const Key& key);

  bool has_model() const { return model_ != nullptr; }
  const Model& model() const { return *model_; }
  /// Null unless the model is Python's.
  const Module* module() const { return dynamic_cast<const Module*>(model_.get()); }
  const ModelLayout& layouts() const { return layouts_; }
  const Layout& layout() const { return layouts_.params; }
  const std::vector<std::string>& warnings() const { return warnings_; }

  const std::vector<ModelSeries>& declared_series() const { return series_; }

  /// Of the names and shapes of its weights and buffers.
  std::string layout_checksum() const;

  /// How many values the constants hold, such as frozen weights.
  int64_t frozen_size() const;
  double frozen_bytes() const;

  /// What all nodes start from, on the CPU.
  ModelState initial_state() const;

  /// For a safetensors file.
  NamedTensors named(const ModelState& state) const;

 private:
  struct Declared {
    std::string name;
    Weight weight;  // none for a constant
    Tensor value;   // of a buffer or a constant
    Init init;      // of a weight
    Tensor saved;
    std::vector<std::string> other_names;  // to save it under
  };

  const Section& options() const override { return options_; }
  const DataShape& data() const override { return data_; }
  const Key& key() const override { return key_; }
  SavedModel& saved() override { return saved_; }
  Weight weight(std::string name, std::vector<int64_t> shape, Init init, int block) override;
  void scale(Weight weight, const Scaling& scaling) override;
  Weight buffer(std::string name, const Tensor& initial) override;
  void constant(std::string name, const Tensor& value) override;
  void tie(std::string name, const std::string& first_name, bool is_saved) override;
  Series series(const std::string& name, const std::string& description, int64_t entries) override;
  void warn(const std::string& message) override { warnings_.push_back(message); }

  Weight declare(Declared declared);
  template <class... Parts>
  InputError misfit(const Parts&... parts) const;
  void take_saved(const std::string& name, const Tensor& tensor);
  void match_saved();

  Section options_;
  DataShape data_;
  Key key_;
  const ModelFile* init_;
  std::string misfit_remedy_;
  std::vector<std::string> warnings_;
  std::vector<ModelSeries> series_;
  bool saves_constants_ = true;
  SavedModel saved_;
  ModelLayout layouts_;
  std::vector<Declared> declared_;
  std::map<std::string, size_t> place_of_;  // by every name that a tensor has
  std::unique_ptr<Model> model_;
};

}  // namespace skerry
