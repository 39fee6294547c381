#include <algorithm>
#include <iterator>

#include "skerry/codec.hpp"

namespace skerry {
namespace {

std::vector<std::string> codec_names_after(std::vector<std::string> words) {
  std::ranges::copy(codecs().names(), std::back_inserter(words));
  return words;
}

}  // namespace

Compressor::Compressor(Setup& setup, bool feeds_back_by_default, bool is_averaged)
    : Compressor(setup, feeds_back_by_default, is_averaged, /*is_gathered=*/false) {}

Compressor::Compressor(Setup& setup, const MergeChoice& merge)
    : Compressor(setup, /*feeds_back_by_default=*/true, /*is_averaged=*/true, merge.needs_rows()) {
  if (is_sparse()) merge.allow_sparse(setup.options());
}

Compressor::Compressor(Setup& setup, bool feeds_back_by_default, bool is_averaged, bool is_gathered)
    : billing_{.bytes = 4 * setup.layout().size()} {
  const Section& options = setup.options();
  const std::string name = options.choice("codec", "none", codec_names_after({"none"}),
                                          "compresses what is sent; its options go in this section");
  if (name != "none") {
    codec_ = codecs().at(name)(options);
    billing_ = {.bytes = codec_->bytes(setup.layout().size()), .as_gather = codec_->is_sparse()};
  }
  read_reply(setup, is_averaged, is_gathered);
  if (!codec_ && !reply_codec_) return;
  setup.uses_codec();
  setup.scratch({.working = 12 * setup.layout().size()});
  if (!codec_) return;
  const bool feeds_back =
      options.flag("error-feedback", feeds_back_by_default, "add what the codec lost to the next message");
  decay_ = options.real("error-decay", 1, "decay of what the codec lost", Range::between(0, 1));
  options.used_only_if({"error-decay"}, {feeds_back, options.key("error-feedback"), "is true"});
  if (feeds_back) error_ = setup.state("error", Scope::client);
}

void Compressor::read_reply(Setup& setup, bool is_averaged, bool is_gathered) {
  const Section& options = setup.options();
  std::vector<std::string> names = codec_names_after({"auto"});
  names.emplace_back("none");
  const std::string reply = options.choice(
      "reply-codec", "auto", names,
      "compresses what comes back; auto is the same as codec in an all-reduce, and none from a server");
  if (reply != "auto" && reply != "none") reply_codec_ = codecs().at(reply)(options);
  if (!is_averaged) return;

  const std::string mean =
      !codec_ || codec_->is_sparse()
          ? "requantised"
          : options.choice(
                "codec-mean", "requantised", {"requantised", "gathered", "idealised"},
                "requantised puts the mean through the codec again; gathered keeps it exact, at the "
                "cost of a gather; idealised keeps it exact at the cost of an all-reduce, which no "
                "real network can");
  options.used_only_if({"reply-codec"}, {!billing_.as_gather, options.key("codec"), "is none or dense"});
  options.used_only_if({"reply-codec"}, {mean == "requantised", options.key("codec-mean"), "is requantised"});
  if (is_gathered)
    options.used_only_if({"reply-codec", "codec-mean"}, {false, options.key("merge"), "is mean or iso"});
  billing_.as_gather = billing_.as_gather || is_gathered || mean == "gathered";
  if (billing_.as_gather || mean == "idealised") return;
  if (reply == "auto") reply_codec_ = codec_;
  if (reply_codec_)
    billing_.requantise = [codec = reply_codec_](const Tensor& values) { codec->round_trip(values); };
  // Half of an all-reduce adds the messages up, and the other half hands the result out.
  const int64_t size = setup.layout().size();
  billing_.bytes =
      (billing_.bytes.value_or(0) + (reply_codec_ ? reply_codec_->bytes(size) : 4 * size) + 1) / 2;
}

void Compressor::apply(const Tensor& values) const {
  if (error_.defined()) values.copy_(error_.mul_(decay_).add_(values));
  if (codec_) codec_->round_trip(values);
  if (error_.defined()) error_.sub_(values);
}

std::vector<Tensor> runs_of(const Tensor& flat, int64_t length) {
  const int64_t whole = flat.numel() / length * length;
  std::vector<Tensor> runs;
  if (whole > 0) runs.push_back(flat.narrow(0, 0, whole).view({-1, length}));
  if (whole < flat.numel()) runs.push_back(flat.slice(0, whole).unsqueeze(0));
  return runs;
}

}  // namespace skerry
