#include "engine/cohort_fleet.hpp"

#include <algorithm>

#include "engine/cohort_mean.hpp"
#include "engine/generators.hpp"
#include "io/run_files.hpp"

namespace skerry {
namespace {

enum Count : uint8_t { latest_round, first_step, last_step, arrivals };

// A rule may act on every n-th arrival, so a branch that has the rule's state goes on with its count.
int64_t arrivals_before(const RunSpec& spec) {
  if (!spec.branch || !spec.branch->carries(spec.strategy.server->stage)) return 0;
  const SafetensorsFile trunks = spec.settings.trunk->checkpoint().peek(servers_owner);
  return trunks.tensors().at("round")[arrivals].item<int64_t>();
}

}  // namespace

CohortFleet::CohortFleet(const RunSpec& spec, const Launch& launch, const ModelState& initial,
                         Collectives& collectives, Team* team)
    : LockstepFleet(spec, launch, initial, collectives, team),
      placement_(&launch.placement),
      collectives_(&collectives),
      cohorts_(spec, spec.strategy, spec.network),
      round_(cohorts_.before_first()),
      stage_(spec.strategy.server_stage()),
      clients_(context_, launch.placement, collectives),
      counts_(at::tensor({round_.number, round_.first_step, round_.last_step, arrivals_before(spec)})),
      server_state_(runner_.device()) {
  membership_.set_live(std::vector(spec.nodes, true));  // the cohorts say who is absent
  server_ = {channel().compresses_replies() ? context_.cohort_start.clone() : context_.cohort_start,
             copy_to(initial.statistics, runner_.device()), copy_to(initial.counters, runner_.device())};
  for (const auto& [name, tensor] : NamedTensors{{"params", server_.params},
                                                 {"statistics", server_.statistics},
                                                 {"counters", server_.counters},
                                                 {"round", counts_}}) {
    if (tensor.numel() > 0) server_state_.adopt(name, tensor);
  }
}

LocalNode* CohortFleet::own_node(int node) {
  return placement_->rank_of(node) == world_->rank() ? &nodes_[placement_->place_on_rank(node)] : nullptr;
}

std::string CohortFleet::server_warning() const {
  const bool is_idle = world_->is_root() && counts_.const_data_ptr<int64_t>()[arrivals] == 0;
  return is_idle ? idle_server_warning("raise clients.deadline, or lower clients.dropout") : "";
}

States CohortFleet::states() {
  States all = LockstepFleet::states();
  if (world_->is_root()) all[servers_owner] = &server_state_;
  if (world_->is_root() && clients_.is_used()) all[clients_owner] = &clients_.state();
  return all;
}

void CohortFleet::resume_at(int64_t step) {
  step_ = step;
  for (const Tensor& part : server_.parts()) collectives_->broadcast(part, 0);
  collectives_->broadcast(counts_, 0);
  const auto* counts = counts_.const_data_ptr<int64_t>();
  round_ = {counts[latest_round], counts[first_step], counts[last_step]};
  if (step == round_.last_step) return;
  round_ = cohorts_.after({.number = round_.number - 1, .last_step = round_.first_step - 1});
  seat_clients();
}

const CohortRound& CohortFleet::round_of(int64_t step) {
  if (step > round_.last_step) round_ = cohorts_.after(round_);
  return round_;
}

bool CohortFleet::is_due(const Interval& every, int64_t step) {
  const CohortRound& round = round_of(step);
  return step == round.last_step && every.ends_within(round.first_step, step);
}

bool CohortFleet::is_evaluation_due(int64_t step) {
  const std::optional<int64_t> rounds = spec_->settings.cohort->eval_rounds;
  if (!rounds) return Fleet::is_evaluation_due(step);
  const CohortRound& round = round_of(step);
  return step == round.last_step && round.number % *rounds == 0;
}

void CohortFleet::seat_clients() {
  if (channel().compresses_replies()) {
    const at::NoGradGuard no_grad;
    seed_generators(*spec_, spec_->stage_key(stage_, "reply", round_.first_step));
    channel().take_reply(server_.params, context_.cohort_start);
  }
  for (LocalNode& node : nodes_) {
    const bool reports =
        node.id() < std::ssize(round_.seats) && round_.seats[node.id()].outcome == Outcome::reported;
    const Seat seat = reports ? round_.seats[node.id()] : Seat{};
    node.begin_turn({seat.client, round_.first_step, seat.updates});
  }
}

void CohortFleet::begin_round() {
  auto* counts = counts_.mutable_data_ptr<int64_t>();
  counts[latest_round] = round_.number;
  counts[first_step] = round_.first_step;
  counts[last_step] = round_.last_step;
  seat_clients();
  for (LocalNode& node : nodes_) {
    if (channel().compresses_replies()) node.replica().state().params.copy_(context_.cohort_start);
  }
  if (clients_.is_used()) world_->barrier();
  for (const int seat : round_.reporters()) clients_.lend(round_.seats[seat].client, seat, own_node(seat));
  for (const auto& [stage, first] : nodes_.front().declared().round_messages) {
    if (world_->is_root()) first.copy_(context_.master.tensors().at(concat(stage, ".", round_reply_state)));
    collectives_->broadcast(first, 0);
    for (LocalNode& node : nodes_) node.declared().round_messages.at(stage).copy_(first);
  }
}

void CohortFleet::begin_step() {
  if (round_of(step_).first_step == step_) begin_round();
  for (LocalNode& node : nodes_) node.begin_step(step_, step_, step_ <= node.turn()->last_step());
}

void CohortFleet::end_step(const BeforeSync& before_sync) {
  if (step_ < round_.last_step) return;
  ended_.push_back(round_);
  const std::vector<int> reporters = round_.reporters();
  if (reporters.empty()) return;
  if (before_sync) {
    std::vector<bool> live(spec_->nodes);
    for (const int seat : reporters) live[seat] = true;
    membership_.set_live(live);
    before_sync(stage_);
    membership_.set_live(std::vector(spec_->nodes, true));
  }
  const at::NoGradGuard no_grad;
  // What a codec loses is part of the client's state, so this comes before that is taken back.
  for (const int seat : reporters) {
    LocalNode* node = own_node(seat);
    if (node == nullptr) continue;
    seed_generators(*spec_, spec_->stage_key(stage_, "upload", step_).fold(seat));
    node->declared().channels.front().form_upload(
        node->replica().params(), context_.cohort_start,
        /*as_weights=*/false,
        spec_->corruption.tamper(round_.seats[seat].client,
                                 spec_->stage_key(stage_, "corrupt", step_).fold(seat)));
  }
  if (clients_.is_used()) world_->barrier();
  for (const int seat : reporters) {
    LocalNode* node = own_node(seat);
    clients_.take_back(round_.seats[seat].client, seat, node);
    if (node != nullptr)
      node->log().bill(seat, {stage_, Pattern::round_trip, 0, seat, {seat}, {cohorts_.rules().upload_bytes}});
  }
  send_round_messages(reporters);
  update_server(reporters);
  for (LocalNode& node : nodes_) node.replica().state().assign(server_);
}

// Every client has started from the server's latest reply, so none is stale.
void CohortFleet::deliver(int stage, const Tensor& mean, const std::vector<int>& reporters) {
  for (const auto& [name, staleness] : servers_.state().tensors()) staleness.zero_();
  servers_.deliver({.step = step_, .stage = stage, .type = "float", .members = reporters}, mean,
                   std::vector(reporters.size(), static_cast<int64_t>(mean.nbytes())));
}

void CohortFleet::send_round_messages(const std::vector<int>& reporters) {
  const auto count = static_cast<int>(reporters.size());
  for (int stage = 0; stage < std::ssize(spec_->strategy.stages); ++stage) {
    const StageSpec& spec = spec_->strategy.stages[stage];
    if (!spec.has_round_message) continue;
    std::vector<Tensor> parts;
    for (const int seat : reporters) {
      if (LocalNode* node = own_node(seat)) parts.push_back(node->declared().round_messages.at(spec.name));
    }
    const Tensor mean = world_->is_root()
                            ? context_.master.tensors().at(concat(spec.name, ".", round_reply_state))
                            : at::empty_like(server_.params);
    collectives_->sum(parts, count, count, mean);
    if (world_->is_root()) deliver(stage, mean, reporters);
  }
}

// Gives rank 0 each client's own message.
void CohortFleet::collect(std::vector<Contribution>& contributions) {
  for (Contribution& part : contributions) {
    if (world_->is_root()) part.values = at::empty_like(server_.params);
  }
  world_->barrier();
  for (const Contribution& part : contributions) {
    const LocalNode* node = own_node(part.sender);
    if (node != nullptr && world_->is_root()) {
      part.values.copy_(node->replica().params());
    } else if (node != nullptr || world_->is_root()) {
      collectives_->move(node != nullptr ? node->replica().params() : part.values,
                         placement_->rank_of(part.sender), 0);
    }
    if (world_->is_root() && spec_->strategy.server->sends_weights)
      part.values.neg_().add_(context_.cohort_start);
  }
}

void CohortFleet::update_server(const std::vector<int>& reporters) {
  std::vector<CohortMean::Report> own;
  std::vector<Contribution> contributions;
  int64_t total = 0;
  for (const int seat : reporters) {
    const int64_t size = cohorts_.weight_of(round_.seats[seat]);
    total += size;
    contributions.push_back({seat, static_cast<double>(size), round_.seats[seat].updates, 0});
    if (const LocalNode* node = own_node(seat)) own.push_back({node->replica().state(), size});
  }
  for (Contribution& contribution : contributions) contribution.weight /= static_cast<double>(total);
  const CohortMean mean(*collectives_, std::move(own), static_cast<int>(reporters.size()), total);
  mean.set_buffers(server_);
  if (spec_->strategy.server->merges_rows) collect(contributions);
  const Tensor values = mean.of_changes(server_.params);
  const int64_t number = ++counts_.mutable_data_ptr<int64_t>()[arrivals];
  if (world_->is_root()) {
    if (spec_->strategy.server->sends_weights) values.neg_().add_(context_.cohort_start);
    servers_.apply(*context_.rules.at(global_server), server_.params,
                   Arrival::of(values, std::move(contributions), number, step_, NAN),
                   spec_->stage_key(stage_, "server", step_).fold(reporters.front()).fold(int64_t{0}));
  }
  collectives_->broadcast(server_.params, 0);
}

std::vector<StepEvent> CohortFleet::meet() {
  std::vector<StepEvent> events = LockstepFleet::meet();
  for (CohortRound& round : std::exchange(ended_, {}))
    events.at(round.last_step - events.front().step).round = std::move(round);
  return events;
}

}  // namespace skerry
