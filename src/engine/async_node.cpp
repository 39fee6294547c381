#include "engine/async_node.hpp"

#include <algorithm>
#include <utility>

#include "engine/generators.hpp"

namespace skerry {
namespace {

enum RecordColumn : uint8_t {
  lr_column,
  loss_column,
  norm_column,
  tokens_column,
  scored_column,
  series_column
};

}  // namespace

AsyncNode::AsyncNode(int id, const LocalNode::Host& host, const ModelState& initial, StageContext& context)
    : spec_(&host.spec),
      node_(id, host, initial, context),
      columns_(host.spec.strategy.series),
      start_{node_.declared().round_start, message().statistics.clone(), message().counters.clone()},
      progress_(at::zeros({1}, at::kLong)),
      records_(
          at::zeros({host.spec.strategy.server->pace.every, series_column + columns_.count}, at::kDouble)),
      uncounted_(at::zeros({host.spec.strategy.server->pace.counts_when_relayed ? 2 : 0}, at::kLong)) {
  for (const auto& [name, tensor] : NamedTensors{{"round_start_statistics", start_.statistics},
                                                 {"round_start_counters", start_.counters},
                                                 {"round_progress", progress_},
                                                 {"round_records", records_},
                                                 {"uncounted_tokens", uncounted_}}) {
    if (tensor.numel() > 0) node_.declared().all.adopt(name, tensor);
  }
  if (!node_.declared().outbox.defined()) return;
  const auto declare = [&](const char* name, const Tensor& like) {
    return like.numel() > 0 ? node_.declared().all.declare(name, like) : like;
  };
  outbox_ = {node_.declared().outbox, declare("outbox_statistics", start_.statistics),
             declare("outbox_counters", start_.counters)};
}

void AsyncNode::restart(const Event& reply) {
  seed_generators(*spec_, spec_->key("reply").fold(reply.who).fold(reply.time_ns));
  if (reply.is_for_replacement) {
    start_.params.copy_(message().params);
  } else {
    node_.declared().channels.front().take_reply(message().params, start_.params);
  }
  message().params.copy_(start_.params);
  start_.statistics.copy_(message().statistics);
  start_.counters.copy_(message().counters);
  progress_.zero_();
}

void AsyncNode::work(const Round& round, int64_t count, const std::function<void(LocalNode&)>& compute) {
  int64_t place = progress();
  node_.begin_turn({round.client, round.first_update, round.updates, round.first_batch});
  constexpr int64_t most_in_the_log = 1000;
  for (int64_t i = place, end = place + count; i < end; ++i) {
    node_.begin_step(round.first_update + i, std::min(round.first_step + i, spec_->steps),
                     /*takes_part=*/true);
    compute(node_);
    node_.run_stages(0, static_cast<int>(spec_->strategy.stages.size()));
    if (i + 1 < end && i + 1 - place < most_in_the_log) continue;
    for (const StepRecord& record : node_.take_records()) store(record, place++);
  }
  progress_.fill_(place);
  if (place == round.updates && !spec_->strategy.server->pace.quorum) form_message(round);
}

void AsyncNode::store(const StepRecord& record, int64_t place) {
  const std::span row(records_.mutable_data_ptr<double>() + place * records_.size(1), records_.size(1));
  std::ranges::fill(row, NAN);
  row[lr_column] = record.lr;
  row[loss_column] = record.loss;
  row[norm_column] = record.grad_norm;
  row[tokens_column] = static_cast<double>(record.tokens);
  row[scored_column] = record.is_scored ? 1 : 0;
  for (const auto& [index, values] : record.series)
    std::ranges::copy(values, &row[series_column + columns_.starts.at(index)]);
}

void AsyncNode::form_message(const Round& round) {
  const at::NoGradGuard no_grad;
  const Key key = spec_->key("corrupt").fold(node_.id()).fold(round.first_update);
  node_.declared().channels.front().form_upload(message().params, start_.params,
                                                spec_->strategy.server->sends_weights,
                                                spec_->corruption.tamper(round.client, key));
}

ModelState AsyncNode::fragment_of(const ModelState& whole, int fragment) const {
  return packed_fragment(spec_->strategy.server->fragments, fragment, whole);
}

void AsyncNode::set_fragment(const ModelState& whole, int fragment, const ModelState& packed) const {
  spec_->strategy.server->fragments[fragment].scatter(packed.params, whole.params);
  if (fragment > 0) return;
  whole.statistics.copy_(packed.statistics);
  whole.counters.copy_(packed.counters);
}

void AsyncNode::pull(const Event& event) {
  const Key key = spec_->key("pull").fold(event.who).fold(event.fragment).fold(event.time_ns);
  seed_generators(*spec_, key);
  const ModelState packed = fragment_of(message(), event.fragment);
  node_.declared().channels[event.fragment].form_upload(
      packed.params, fragment_of(start_, event.fragment).params,
      /*as_weights=*/true, spec_->corruption.tamper(event.who, key.fold("corrupt")));
  set_fragment(outbox_, event.fragment, packed);
}

void AsyncNode::offer(const Event& event, const ModelState& packed) {
  seed_generators(*spec_, spec_->key("offer").fold(event.who).fold(event.fragment).fold(event.time_ns));
  if (event.is_for_replacement) return set_fragment(start_, event.fragment, packed);
  const Tensor decoded = fragment_of(start_, event.fragment).params;
  node_.declared().channels[event.fragment].take_reply(packed.params, decoded);
  set_fragment(start_, event.fragment, {decoded, packed.statistics, packed.counters});
}

void AsyncNode::report(const Event& event, std::vector<Update>& updates) const {
  for (int64_t place = 0; place < event.round.updates; ++place) {
    const double* row = records_.const_data_ptr<double>() + place * records_.size(1);
    updates.push_back({node_.id(),
                       event.round.first_update + place,
                       event.step,
                       event.number,
                       place,
                       row[lr_column],
                       row[loss_column],
                       row[norm_column],
                       row[scored_column] == 1,
                       {row + series_column, row + records_.size(1)}});
  }
}

int64_t AsyncNode::count_tokens(const Event& event) {
  const int64_t arrived =
      event.kind == Event::Kind::arrival || event.kind == Event::Kind::count ? tokens(event.round) : 0;
  if (!spec_->strategy.server->pace.counts_when_relayed) return arrived;
  int64_t& waiting = uncounted_.mutable_data_ptr<int64_t>()[0];
  int64_t& relayed = uncounted_.mutable_data_ptr<int64_t>()[1];
  waiting += arrived;
  if (event.kind == Event::Kind::relay) relayed = std::exchange(waiting, 0);
  return event.kind == Event::Kind::relay_arrival ? std::exchange(relayed, 0) : 0;
}

int64_t AsyncNode::tokens(const Round& round) const {
  const auto rows = records_.accessor<double, 2>();
  double total = 0;
  for (int64_t place = 0; place < round.updates; ++place) total += rows[place][tokens_column];
  return std::llround(total);
}

}  // namespace skerry
