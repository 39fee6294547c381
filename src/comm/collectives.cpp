#include "comm/collectives.hpp"

#include <numeric>

#include "comm/transport.hpp"
#include "skerry/device.hpp"

namespace skerry {

Collectives::Collectives(const World& world, TransportSettings settings)
    : world_(&world),
      is_exact_(settings.exact),
      transport_(std::make_unique<Transport>(settings.exact, settings.device_aware)) {}

Collectives::~Collectives() = default;

const Communicator& Collectives::checked_communicator() const {
  world_->barrier();
  return *world_->communicator_;
}

void Collectives::sum(const std::vector<Tensor>& parts, int terms, int divisor, const Tensor& out) {
  transport_->sum(&checked_communicator(), parts, terms, divisor, out);
}

void Collectives::broadcast(const Tensor& values, int root) {
  transport_->broadcast(&checked_communicator(), values, root);
}

void Collectives::move(const Tensor& values, int from, int to) {
  transport_->move(*world_->communicator_, values, from, to);
}

Tensor Collectives::all_to_all(const Tensor& values, const std::vector<int>& send_counts,
                               const std::vector<int>& receive_counts) {
  if (world_->size() == 1) return values;
  const Tensor sent = values.cpu();
  const Tensor received = at::empty({std::reduce(receive_counts.begin(), receive_counts.end())});
  checked_communicator().all_to_all(sent.const_data_ptr<float>(), send_counts,
                                    received.mutable_data_ptr<float>(), receive_counts);
  return upload(received, values.device());
}

Tensor Collectives::gather_on_root(const Tensor& values) {
  const Tensor own = values.cpu();
  const std::span numbers(own.const_data_ptr<double>(), own.numel());
  return at::tensor(checked_communicator().gather(numbers)).view({-1, own.numel()});
}

}  // namespace skerry
