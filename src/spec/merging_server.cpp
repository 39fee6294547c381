#include "spec/merging_server.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "skerry/device.hpp"

namespace skerry {
namespace {

class MergingServer : public AsyncServer {
 public:
  MergingServer(std::unique_ptr<AsyncServer> server, Setup& setup, const MergeChoice& choice,
                bool takes_weights)
      : server_(std::move(server)), merger_(setup, choice, Scope::master), takes_weights_(takes_weights) {}

  bool receive(const Tensor& weights, const Arrival& arrival) override {
    std::vector<Tensor> rows;
    std::vector<int> senders;
    std::vector<double> shares;
    for (const Contribution& part : arrival.contributions) {
      rows.push_back(part.values);
      senders.push_back(part.sender);
      shares.push_back(part.weight);
    }
    Arrival merged = arrival;
    merged.values =
        merge_rows(merger_.choice().needs_rows() ? at::stack(rows) : arrival.values.unsqueeze(0).clone(),
                   senders, shares, weights);
    return server_->receive(weights, merged);
  }

  void merge(const Tensor& weights, const Tensor& global) override { server_->merge(weights, global); }
  double weight_of(const Contribution& part) const override { return server_->weight_of(part); }

 protected:
  // A merge rule always works on changes. This overwrites the rows.
  Tensor merge_rows(const Tensor& rows, const std::vector<int>& senders, const std::vector<double>& shares,
                    const Tensor& weights) const {
    if (!takes_weights_) return merger_.merge(rows, senders, shares);
    return weights - merger_.merge(rows.neg_().add_(weights), senders, shares);
  }

  std::unique_ptr<AsyncServer> server_;

 private:
  Merger merger_;
  bool takes_weights_;
};

// Where rounds arrive one by one, there is nothing to compare one with. So they wait in a buffer with a row
// for each sender, as in BASGD (Yang and Li 2021, arXiv 2003.00937), and a fast node has no more say than a
// slow one. The server's rule then gets the merged change once for each of those arrivals.
class BufferingServer final : public MergingServer {
 public:
  BufferingServer(std::unique_ptr<AsyncServer> server, Setup& setup, const MergeChoice& choice,
                  bool takes_weights, std::vector<int> senders)
      : MergingServer(std::move(server), setup, choice, takes_weights),
        senders_(std::move(senders)),
        size_(setup.options()
                  .integer_or("merge-buffer", "auto",
                              "arrivals that are merged at once; auto is the server's number of nodes",
                              Range::at_least(1))
                  .value_or(std::ssize(senders_))),
        least_senders_(choice.least_rows()),
        sums_(setup.state("merge-sums", Scope::master,
                          at::zeros({}).expand({std::ssize(senders_), setup.layout().size()}))),
        counts_(setup.state("merge-counts", Scope::master, at::zeros({std::ssize(senders_)}, at::kLong))),
        staleness_(setup.state("merge-staleness", Scope::master, at::zeros({}, at::kLong))) {}

  bool receive(const Tensor& weights, const Arrival& arrival) override {
    constexpr int64_t patience = 10;  // buffers, after which the missing senders may never come
    const int64_t place = std::ranges::lower_bound(senders_, arrival.sender) - senders_.begin();
    sums_[place].add_(arrival.values);
    counts_[place].add_(1);
    staleness_.add_(arrival.staleness);
    const Tensor counts = counts_.cpu();
    const Tensor present = counts.nonzero().view(-1);
    const auto total = counts.sum().item<int64_t>();
    if (total < (present.numel() >= least_senders_ ? size_ : patience * size_)) return false;

    std::vector<int> senders(present.numel());
    for (int64_t i = 0; i < present.numel(); ++i) senders[i] = senders_[present[i].item<int64_t>()];
    const Tensor places = upload(present, weights.device());
    Arrival each = arrival;
    each.staleness = std::llround(staleness_.item<double>() / static_cast<double>(total));
    const Tensor merged =
        merge_rows(sums_.index_select(0, places).div_(counts_.index_select(0, places).unsqueeze(1)), senders,
                   std::vector(senders.size(), 1.0), weights);
    for (const Tensor& state : {sums_, counts_, staleness_}) state.zero_();
    bool has_updated = false;
    for (each.number = arrival.number - total + 1; each.number <= arrival.number; ++each.number) {
      each.values = merged.clone();
      has_updated = server_->receive(weights, each) || has_updated;
    }
    return has_updated;
  }

 private:
  std::vector<int> senders_;
  int64_t size_;
  int64_t least_senders_;
  Tensor sums_;
  Tensor counts_;
  Tensor staleness_;  // the sum of the arrivals'
};

}  // namespace

std::unique_ptr<AsyncServer> with_merge_rule(std::unique_ptr<AsyncServer> server, Setup& setup,
                                             const MergeChoice& choice, bool takes_weights,
                                             std::vector<int> senders) {
  if (!choice.rule) return server;
  const bool is_regional = !senders.empty();
  if (!is_regional) {
    senders.resize(setup.nodes());
    std::iota(senders.begin(), senders.end(), 0);
  }
  if (setup.protocol() == ProtocolKind::arrivals && choice.needs_rows()) {
    server = std::make_unique<BufferingServer>(std::move(server), setup, choice, takes_weights, senders);
  } else {
    server = std::make_unique<MergingServer>(std::move(server), setup, choice, takes_weights);
  }
  choice.allow_senders(setup.options(), std::ssize(senders),
                       is_regional ? "the number of nodes in each of network.regions" : "run.nodes");
  return server;
}

}  // namespace skerry
