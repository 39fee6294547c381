#pragma once

#include <memory>

#include "comm/call.hpp"
#include "skerry/group.hpp"

namespace skerry {

/// What a gather gave, which the members on one rank share, or what one node got in an exchange.
struct Gathered {
  Tensor table;
  Tensor combined{};           ///< see Group::gather_and_combine()
  std::vector<int> senders{};  ///< in an exchange
};

/// One node's way to make collective calls; a Group is this and a list of members.
class Channel {
 public:
  virtual ~Channel() = default;

  /// Makes the call, whose step and stage it fills in, on flat contiguous values. Returns what a gather
  /// gives; the other operations work in place.
  virtual std::shared_ptr<Gathered> call(Call call, const Tensor& values, const Billing& billing) = 0;

  /// Likewise. `targets` are ascending.
  virtual std::shared_ptr<Gathered> exchange(Call call, const Tensor& values, const std::vector<int>& targets,
                                             const Billing& billing) = 0;

  /// See Group::as_sent().
  virtual Tensor corrupt(const Tensor& values, const Tensor& /*origin*/) { return values; }

  /// See Group::weight().
  virtual double weight(const std::vector<int>& /*members*/, int /*node*/) const { return 1; }
};

}  // namespace skerry
