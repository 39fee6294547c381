#include "engine/async_host.hpp"

#include "engine/generators.hpp"
#include "skerry/device.hpp"

namespace skerry {

AsyncHost::AsyncHost(const RunSpec& spec, const StageContext& context, ServerHost& servers,
                     const ModelState& initial, at::Device device, int64_t start_ns)
    : spec_(&spec),
      rules_(&context.rules),
      servers_(&servers),
      start_ns_(start_ns),
      state_(device, /*grows=*/true) {
  const auto declare = [&](const std::string& name, const Tensor& values) {
    return values.numel() == 0 ? values.to(device) : state_.declare(name, values);
  };
  const auto count = [&](const std::string& name, int64_t size) {
    Tensor zeros = at::zeros({size}, at::kLong);
    state_.adopt(name, zeros);
    return zeros;
  };
  model_ = {declare("params", initial.params), declare("statistics", initial.statistics),
            declare("counters", initial.counters)};
  inbox_ = model_.empty_like();
  sent_buffers_ = {{},
                   declare("sent_statistics", initial.statistics.expand({spec.nodes, -1})),
                   declare("sent_counters", initial.counters.expand({spec.nodes, -1}))};
  for (const auto& [server, rule] : *rules_) {
    if (server == global_server || spec.strategy.server->pace.quorum) continue;
    const auto own = [&](const char* name) {
      return declare(concat("region-", server, "_", name), initial.params);
    };
    regions_[server] = {own("weights"), own("anchor"), own("message")};
  }
  if (spec.strategy.server->pace.pairing) peers_.emplace(state_, initial, spec.nodes);
  has_sent_ = count("has_sent", spec.nodes);
  updates_ = count("updates", 1 + spec.network.regions());
  downloaded_ = count("downloaded", spec.nodes + spec.network.regions());
}

const Tensor& AsyncHost::weights_of(int server) const {
  return server == global_server ? model_.params : regions_.at(server).weights;
}

int64_t& AsyncHost::updates_of(int server) const {
  return updates_.mutable_data_ptr<int64_t>()[server - global_server];
}

int64_t& AsyncHost::downloaded_at(int party) const { return downloaded_.mutable_data_ptr<int64_t>()[party]; }

void AsyncHost::apply(int server, const Tensor& weights, int party, const Event& event,
                      const Tensor& values) {
  const Arrival arrival =
      Arrival::of(values, {{event.who, 1, event.round.updates, updates_of(server) - downloaded_at(party)}},
                  event.number, event.step, to_seconds(start_ns_ + event.time_ns));
  const Key key = spec_->key("receive").fold(party).fold(event.number).fold(event.time_ns);
  if (servers_->apply(*rules_->at(server), weights, arrival, key)) ++updates_of(server);
  arrivals_.push_back({event, arrival.staleness});
}

// Adding up stale changes, as for the weights, could make a variance negative.
void AsyncHost::average_buffers(int node, const ModelState& message) {
  if (spec_->model.layouts().buffer_bytes() == 0) return;
  sent_buffers_.statistics[node].copy_(message.statistics);
  sent_buffers_.counters[node].copy_(message.counters);
  has_sent_[node] = 1;
  const Tensor senders = upload(has_sent_.nonzero().view(-1), model_.params.device());
  model_.statistics.copy_(message.statistics);  // for the entries that are not finite
  set_buffers_to_mean_of_rows(model_, sent_buffers_.statistics.index_select(0, senders),
                              sent_buffers_.counters.index_select(0, senders));
}

void AsyncHost::receive(const Event& event, const ModelState& message) {
  const int server = server_of(event.who);
  apply(server, peers_ ? peers_->of(event.who).params : weights_of(server), event.who, event, message.params);
  if (!peers_) return average_buffers(event.who, message);
  peers_->of(event.who).assign_buffers(message);
  if (event.partner != no_partner) peers_->average(event.who, event.partner);
}

void AsyncHost::collect(const Event& contribution, const ModelState& packed) {
  const int64_t updates = contribution.round.updates;
  const auto examples = static_cast<double>(updates * spec_->batches.batch(contribution.who));
  collected_.push_back({contribution.who, examples, updates, contribution.number, packed.params});
  if (contribution.fragment == 0) average_buffers(contribution.who, packed);
  arrivals_.push_back({contribution, contribution.number});
}

// A change is measured from the server's present weights, and not from those that the node started from.
void AsyncHost::take_turn(const Event& event) {
  const ServerSpec& server = *spec_->strategy.server;
  const Tensor weights = fragment(event.fragment).params;
  std::vector<Contribution> parts = std::exchange(collected_, {});
  double total = 0;
  for (Contribution& part : parts) total += part.weight = rules_->at(event.fragment)->weight_of(part);
  const Tensor mean = at::zeros_like(weights);
  for (Contribution& part : parts) {
    part.weight /= total;
    if (!server.sends_weights) part.values.neg_().add_(weights);
    mean.add_(part.values, part.weight);
  }
  const Arrival arrival =
      Arrival::of(mean, std::move(parts), event.number, event.step, to_seconds(start_ns_ + event.time_ns));
  const Key key = spec_->key("turn").fold(event.fragment).fold(event.number).fold(event.time_ns);
  if (servers_->apply(*rules_->at(event.fragment), weights, arrival, key)) ++updates_of(global_server);
  server.fragments[event.fragment].scatter(weights, model_.params);
}

ModelState AsyncHost::reply_to(const Event& reply) {
  const int node = reply.who;
  downloaded_at(node) = updates_of(server_of(node));
  if (!peers_) return {weights_of(server_of(node)), model_.statistics, model_.counters};
  if (reply.partner != no_partner) peers_->of(node).assign(peers_->of(reply.partner));
  peers_->note_start(node);
  return peers_->of(node);
}

void AsyncHost::end_step(const std::vector<bool>& live) {
  if (peers_) peers_->take_mean(live, model_);
}

void AsyncHost::relay(const Event& event) {
  const at::NoGradGuard no_grad;
  Region& region = regions_.at(event.who);
  const int party = spec_->nodes + event.who;
  if (event.kind == Event::Kind::relay) {
    region.message.copy_(region.weights);
    if (!spec_->strategy.server->sends_weights) region.message.neg_().add_(region.anchor);
  } else if (event.kind == Event::Kind::relay_arrival) {
    apply(global_server, model_.params, party, event, region.message);
  } else if (event.kind == Event::Kind::relay_reply) {
    region.message.copy_(model_.params);
    downloaded_at(party) = updates_of(global_server);
  } else {
    servers_->begin_step(event.step);
    seed_generators(*spec_, spec_->key("merge").fold(party).fold(event.time_ns));
    rules_->at(event.who)->merge(region.weights, region.message);
    region.anchor.copy_(region.weights);
  }
}

}  // namespace skerry
