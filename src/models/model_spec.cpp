#include "models/model_spec.hpp"

#include <algorithm>
#include <utility>

#include "skerry/error.hpp"

namespace skerry {
namespace {

// DistributedDataParallel puts its mark before the names in a state dict, and torch.compile puts its own
// after each compiled part.
std::string without_wrappers(std::string name) {
  constexpr std::string_view compiled = "_orig_mod.";
  for (size_t at = name.find(compiled); at != std::string::npos; at = name.find(compiled))
    name.erase(at, compiled.size());
  for (constexpr std::string_view parallel = "module."; name.starts_with(parallel);)
    name.erase(0, parallel.size());
  return name;
}

}  // namespace

ModelSpec::ModelSpec(const std::string& kind, Options& options, DataShape data, const ModelFile& init,
                     const Key& key)
    : options_(options.section("model")),
      data_(std::move(data)),
      key_(key),
      init_(&init),
      misfit_remedy_(init.remedy_for_misfit(kind)),
      saved_(init.saved()) {
  model_ = models().at(kind)(*this);
  const Option* save_frozen = options.find("model.save-frozen");
  saves_constants_ = save_frozen == nullptr || save_frozen->value != "false";
  if (!model_) return;
  init.require_agreement(kind, options);
  if (init.has_weights()) match_saved();
  init.require_nothing_guessed(kind, options);
  for (const std::string& warning : init.warnings(kind, options)) warnings_.push_back(warning);
}

std::string ModelSpec::layout_checksum() const {
  uint32_t sum = 0;
  for (const Layout* layout : {&layouts_.params, &layouts_.statistics, &layouts_.counters}) {
    for (const Slot& slot : layout->slots())
      sum = checksum(concat(slot.name, at::IntArrayRef(slot.shape)), sum);
  }
  return concat(sum);
}

Series ModelSpec::series(const std::string& name, const std::string& description, int64_t entries) {
  const auto index =
      static_cast<size_t>(std::ranges::find(series_, name, &ModelSeries::name) - series_.begin());
  if (index == series_.size()) series_.push_back({name, description, entries});
  return {index};
}

int64_t ModelSpec::frozen_size() const {
  int64_t size = 0;
  for (const Declared& own : declared_) size += own.weight.slot < 0 ? own.value.numel() : 0;
  return size;
}

double ModelSpec::frozen_bytes() const {
  size_t bytes = 0;
  for (const Declared& own : declared_)
    bytes += own.weight.slot < 0 ? own.value.numel() * own.value.element_size() : 0;
  return static_cast<double>(bytes);
}

Weight ModelSpec::declare(Declared declared) {
  if (!place_of_.try_emplace(declared.name, declared_.size()).second)
    throw RunError("the model declares ", declared.name, " twice");
  return declared_.emplace_back(std::move(declared)).weight;
}

Weight ModelSpec::weight(std::string name, std::vector<int64_t> shape, Init init, int block) {
  layouts_.params.add(name, std::move(shape), block);
  return declare({std::move(name),
                  {Weight::Kind::weight, static_cast<int>(layouts_.params.slots().size()) - 1},
                  {},
                  std::move(init),
                  {},
                  {}});
}

void ModelSpec::scale(Weight weight, const Scaling& scaling) {
  if (weight.kind != Weight::Kind::weight || weight.slot < 0)
    throw RunError("the model scales something that it has not declared as a weight");
  layouts_.params.scale(weight.slot, scaling);
}

Weight ModelSpec::buffer(std::string name, const Tensor& initial) {
  const bool is_real = initial.is_floating_point();
  Layout& layout = is_real ? layouts_.statistics : layouts_.counters;
  layout.add(name, initial.sizes().vec());
  const Weight weight{is_real ? Weight::Kind::statistic : Weight::Kind::counter,
                      static_cast<int>(layout.slots().size()) - 1};
  return declare({std::move(name), weight, initial, {}, {}, {}});
}

void ModelSpec::constant(std::string name, const Tensor& value) {
  declare({std::move(name), {}, value, {}, {}, {}});
}

void ModelSpec::tie(std::string name, const std::string& first_name, bool is_saved) {
  const size_t place = place_of_.at(first_name);
  if (!place_of_.try_emplace(name, place).second) throw RunError("the model declares ", name, " twice");
  if (is_saved) declared_[place].other_names.push_back(std::move(name));
}

template <class... Parts>
InputError ModelSpec::misfit(const Parts&... parts) const {
  return InputError("model.init: ", init_->path(), " ", parts..., "; ", misfit_remedy_);
}

void ModelSpec::take_saved(const std::string& name, const Tensor& tensor) {
  const auto known = place_of_.find(place_of_.contains(name) ? name : without_wrappers(name));
  if (known == place_of_.end()) throw misfit("holds ", name, ", which this model lacks");
  Declared& own = declared_[known->second];
  const at::IntArrayRef shape = own.init ? layouts_.params.slots()[own.weight.slot].shape : own.value.sizes();
  if (tensor.sizes() != shape || (own.init && !tensor.is_floating_point())) {
    throw misfit("holds ", name, " as ", tensor.dtype(), tensor.sizes(), ", and this model needs ",
                 own.init ? "float" : "", shape);
  }
  if (own.saved.defined() && !at::equal(own.saved, tensor))
    throw misfit("has two values for ", own.name, ", which this model ties");
  own.saved = tensor;
}

void ModelSpec::match_saved() {
  if (saved_.tensors.contains("params") && !place_of_.contains("params"))
    throw InputError("model.init: ", init_->path(),
                     " is part of a checkpoint; to start from that, name its run in run.from");
  for (const auto& [name, tensor] : saved_.tensors) take_saved(name, tensor);
  const bool lacks_constants =
      saved_.metadata.contains("model.save-frozen") && saved_.metadata.at("model.save-frozen") == "false";
  for (const Declared& own : declared_) {
    if (!own.saved.defined() && own.weight.slot < 0 && lacks_constants) continue;
    if (!own.saved.defined()) throw misfit("lacks ", own.name);
    if (own.value.defined()) own.value.copy_(own.saved);
  }
}

ModelState ModelSpec::initial_state() const {
  init_->require_weights();
  const ModelState state{at::zeros({layouts_.params.size()}), at::zeros({layouts_.statistics.size()}),
                         at::zeros({layouts_.counters.size()}, at::kLong)};
  const ModelTensors tensors = views_of(layouts_, state);
  for (const Declared& own : declared_) {
    const Tensor tensor = tensors[own.weight];
    if (!own.init) {
      if (tensor.defined()) tensor.copy_(own.value);
    } else if (!own.saved.defined()) {
      own.init(tensor, key_.fold(own.name));
    } else if (!tensor.copy_(own.saved).isfinite().all().item<bool>()) {
      throw InputError("model.init: ", init_->path(), " has a NaN or an infinity in ", own.name,
                       "; start from other weights");
    }
  }
  return state;
}

NamedTensors ModelSpec::named(const ModelState& state) const {
  const ModelTensors tensors = views_of(layouts_, state);
  NamedTensors all;
  for (const Declared& own : declared_) {
    if (own.weight.slot < 0 && !saves_constants_) continue;
    all[own.name] = own.weight.slot < 0 ? own.value : tensors[own.weight];
    for (const std::string& name : own.other_names) all[name] = all[own.name];
  }
  return all;
}

}  // namespace skerry
