#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "skerry/series.hpp"
#include "skerry/tensor.hpp"

namespace skerry {

/// Adds up the losses of a batch's parts, and what the model has recorded in them. A part's share is its
/// weight over the batch's. Where only the passes show the weights, the sums are put right at the end.
class PassSums {
 public:
  /// The sums on the host, for another rank.
  struct Numbers {
    std::optional<double> loss;
    std::optional<double> surplus;
    std::map<size_t, std::vector<double>> means;
    std::map<size_t, double> mean_weights;

    static auto fields(auto& self) {
      return std::tie(self.loss, self.surplus, self.means, self.mean_weights);
    }
  };

  explicit PassSums(double batch_weight) : batch_weight_(batch_weight) {}

  /// These add a part's share of the batch's loss, and return it for the backward pass. The second returns an
  /// undefined tensor if there must be none. `shown_weight` is Pass::loss_weight.
  Tensor add_share(const Tensor& share);
  Tensor add_weighed(const Tensor& loss, double weight, const Tensor& shown_weight);

  void add_recorded(const std::map<size_t, Tensor>& recorded, double weight);

  /// This waits for the device.
  Numbers numbers() const;
  void add(const Numbers& other, at::Device device);

  /// Once all the parts are in: corrects the gradients, gives the records to `sink`, and returns the loss.
  Tensor finish(const Tensor& grads, SeriesSink* sink) const;

 private:
  double batch_weight_;
  Tensor loss_;
  Tensor surplus_;  // of the weights that the passes showed over those expected
  std::map<size_t, std::pair<Tensor, double>> means_;
};

}  // namespace skerry
