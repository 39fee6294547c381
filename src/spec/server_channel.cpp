#include "spec/server_channel.hpp"

namespace skerry {

ServerChannel::ServerChannel(Setup& setup, bool has_new_clients)
    : compressor_(setup, /*feeds_back_by_default=*/true, /*is_averaged=*/false),
      download_bytes_(4 * setup.layout().size()),
      has_new_clients_(has_new_clients) {
  const Codec* codec = compressor_.reply_codec();
  if (codec == nullptr) return;
  download_bytes_ = codec->bytes(setup.layout().size());
  if (has_new_clients && codec->is_sparse())
    setup.options().refuse("reply-codec",
                           "is sparse, but a client has no earlier weights to fill the gaps with; choose a "
                           "dense one, such as int8");
}

void ServerChannel::take_reply(const Tensor& weights, const Tensor& start) const {
  const Codec* codec = compressor_.reply_codec();
  if (codec == nullptr || has_new_clients_) {
    start.copy_(weights);
    if (codec != nullptr) codec->round_trip(start);
    return;
  }
  const Tensor difference = weights - start;
  codec->round_trip(difference);
  start.add_(difference);
}

void ServerChannel::form_upload(const Tensor& weights, const Tensor& start, bool as_weights,
                                const Corruption::Tamper& tamper) const {
  if (as_weights && !compressor_.is_on() && !tamper) return;
  compressor_.apply(weights.neg_().add_(start));
  if (tamper) tamper(weights);
  if (as_weights) weights.neg_().add_(start);
}

}  // namespace skerry
