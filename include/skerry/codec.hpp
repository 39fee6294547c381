#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "skerry/group.hpp"
#include "skerry/merge.hpp"
#include "skerry/registry.hpp"
#include "skerry/setup.hpp"

namespace skerry {

/// A lossy way to send float32 values. Nothing is really packed: a codec changes the numbers as packing
/// would, and states what it would cost. Decoded values are summed in float32, and the mean
/// of dense messages then goes through the codec again.
class Codec {
 public:
  virtual ~Codec() = default;

  /// Replaces a flat tensor with what a receiver would decode.
  virtual void round_trip(const Tensor& values) const = 0;

  /// For `count` values, scales and indices included.
  virtual int64_t bytes(int64_t count) const = 0;

  /// Sparse messages cannot be added up on their way, so they are billed as a gather.
  virtual bool is_sparse() const { return false; }
};

/// Is given the section of the stage that uses the codec.
using CodecFactory = std::function<std::unique_ptr<Codec>(const Section&)>;
Registry<CodecFactory>& codecs();

/// Define one at namespace scope to make T, constructed from a Section, a value of diloco.codec.
template <class T>
struct RegisterCodec {
  RegisterCodec(const std::string& name, const std::string& summary) {
    codecs().add(name, summary, [](const Section& options) { return std::make_unique<T>(options); });
  }
};

/// The options `codec`, `reply-codec`, `codec-mean`, `error-feedback` and `error-decay`, for a tensor with
/// one value for each weight. With error feedback:  e = decay e + values;  values = codec(e);  e -= values
class Compressor {
 public:
  /// `is_averaged` is false for a message that goes to a server by itself, and so has no `codec-mean`.
  explicit Compressor(Setup& setup, bool feeds_back_by_default = true, bool is_averaged = true);

  /// For messages that are merged by that rule.
  Compressor(Setup& setup, const MergeChoice& merge);

  /// One that sends this many values as they are, and reads no options.
  explicit Compressor(int64_t count) : billing_{.bytes = 4 * count} {}

  bool is_sparse() const { return codec_ != nullptr && codec_->is_sparse(); }

  /// Whether what is passed to apply() is changed on its way, there or back.
  bool is_on() const { return codec_ != nullptr || billing_.requantise; }

  /// Pass this to the collective, which then also puts the mean through the reply's codec.
  const Billing& billing() const { return billing_; }

  /// In place.
  void apply(const Tensor& values) const;

  /// Null if the reply is sent as it is.
  const Codec* reply_codec() const { return reply_codec_.get(); }

 private:
  Compressor(Setup& setup, bool feeds_back_by_default, bool is_averaged, bool is_gathered);
  void read_reply(Setup& setup, bool is_averaged, bool is_gathered);

  std::shared_ptr<Codec> codec_;
  std::shared_ptr<Codec> reply_codec_;
  Billing billing_;
  double decay_ = 1;
  Tensor error_;
};

/// For a stage that averages the weights. A codec and a corrupt node both work on their change since the last
/// sync, so this keeps the weights of that sync where the run has either.
class WeightMessage {
 public:
  explicit WeightMessage(Setup& setup, std::optional<Compressor> compressor = {});

  /// Whether the message is the change, which only nodes that left the last sync together can decode.
  bool is_change() const { return compressor_ && compressor_->is_on(); }

  /// For the forecast.
  const Billing& billing() const { return billing_; }

  /// Turns the weights into the message in place, and returns what to pass to the call.
  Billing pack(const Tensor& params) const;

  /// Turns the call's result into weights.
  void unpack(const Tensor& params) const;

 private:
  std::optional<Compressor> compressor_;
  Billing billing_;
  Tensor anchor_;
};

/// A flat tensor as matrices whose rows are its runs of `length`: the whole runs, and then any shorter last
/// one.
std::vector<Tensor> runs_of(const Tensor& flat, int64_t length);

}  // namespace skerry
