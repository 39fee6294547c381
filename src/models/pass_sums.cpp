#include "models/pass_sums.hpp"

#include "skerry/device.hpp"

namespace skerry {
namespace {

void add_term(Tensor& sum, const Tensor& term) { sum = sum.defined() ? sum + term : term; }

}  // namespace

Tensor PassSums::add_share(const Tensor& share) {
  add_term(loss_, share.detach());
  return share;
}

Tensor PassSums::add_weighed(const Tensor& loss, double weight, const Tensor& shown_weight) {
  if (!shown_weight.defined()) return add_share(loss * (weight / batch_weight_));
  const Tensor shown = shown_weight.detach().to(at::kDouble).reshape({});
  add_term(surplus_, shown - weight);
  const Tensor share = add_share(at::where(shown > 0, loss, 0) * (shown / batch_weight_).to(at::kFloat));
  // A mean over nothing that the model takes by hand has no finite gradient. Only a CPU can look without
  // waiting.
  return !shown.is_cpu() || shown.item<double>() != 0 ? share : Tensor();
}

void PassSums::add_recorded(const std::map<size_t, Tensor>& recorded, double weight) {
  for (const auto& [series, values] : recorded) {
    auto& [mean, total] = means_[series];
    total += weight;
    mean = mean.defined() ? mean.lerp(values, weight / total) : values;
  }
}

PassSums::Numbers PassSums::numbers() const {
  Numbers all;
  if (loss_.defined()) all.loss = loss_.item<double>();
  if (surplus_.defined()) all.surplus = surplus_.item<double>();
  for (const auto& [series, entry] : means_) {
    const Tensor values = entry.first.cpu().contiguous();
    all.means[series].assign(values.const_data_ptr<double>(),
                             values.const_data_ptr<double>() + values.numel());
    all.mean_weights[series] = entry.second;
  }
  return all;
}

void PassSums::add(const Numbers& other, at::Device device) {
  if (other.loss) add_term(loss_, at::full({}, *other.loss, at::dtype(at::kFloat).device(device)));
  if (other.surplus) add_term(surplus_, at::full({}, *other.surplus, at::dtype(at::kDouble).device(device)));
  for (const auto& [series, numbers] : other.means) {
    Tensor values = upload(at::tensor(numbers), device);
    if (const auto own = means_.find(series); own != means_.end())
      values = values.to(own->second.first.device()).view_as(own->second.first);
    add_recorded({{series, values}}, other.mean_weights.at(series));
  }
}

Tensor PassSums::finish(const Tensor& grads, SeriesSink* sink) const {
  for (const auto& [series, entry] : means_) {
    if (sink != nullptr) sink->add(series, entry.first);
  }
  if (!surplus_.defined()) return loss_;
  const Tensor scale = (1 + surplus_ / batch_weight_).to(at::kFloat);
  grads.div_(at::where(scale > 0, scale, 1));
  return loss_ / scale;
}

}  // namespace skerry
