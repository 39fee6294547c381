#pragma once

#include "skerry/codec.hpp"
#include "spec/corruption.hpp"

namespace skerry {

/// One node's messages to a server and back, outside lockstep. It applies the codecs and states the bytes.
class ServerChannel {
 public:
  /// With `has_new_clients`, the receiver of a reply holds no earlier weights that it could be relative to.
  ServerChannel(Setup& setup, bool has_new_clients);

  /// With no codecs, for this many weights.
  explicit ServerChannel(int64_t size)
      : compressor_(size), download_bytes_(4 * size), has_new_clients_(false) {}

  int64_t upload_bytes() const { return compressor_.billing().bytes.value_or(0); }
  int64_t download_bytes() const { return download_bytes_; }

  /// Turns a node's final weights into what the server decodes: their change from `start`, or with
  /// `as_weights` the final weights as far as that change tells them.
  void form_upload(const Tensor& weights, const Tensor& start, bool as_weights,
                   const Corruption::Tamper& tamper) const;

  bool is_sparse() const { return compressor_.is_sparse(); }
  bool compresses_replies() const { return compressor_.reply_codec() != nullptr; }

  /// Sets `start`, which holds the last reply, to what the node decodes of the server's weights. A codec gets
  /// their difference from `start`, so that what it loses is part of the next reply.
  void take_reply(const Tensor& weights, const Tensor& start) const;

 private:
  Compressor compressor_;
  int64_t download_bytes_;
  bool has_new_clients_;
};

}  // namespace skerry
