#include "engine/scheduled_fleet.hpp"

#include <algorithm>

#include "io/run_files.hpp"

namespace skerry {

ScheduledFleet::ScheduledFleet(const RunSpec& spec, const Launch& launch, const ModelState& initial,
                               Collectives& collectives, Team* team)
    : Fleet(spec, launch, initial, collectives.world(), team),
      placement_(&launch.placement),
      collectives_(&collectives),
      start_(spec),
      batches_(spec.batches),
      stage_(spec.strategy.server_stage()),
      clients_(context_, launch.placement, collectives) {
  batches_.start_after(start_.step, start_.data_position);
  for (const int id : placement_->nodes_of(world_->rank()))
    nodes_.emplace_back(id, LocalNode::Host{spec, batches_, runner_, membership_, nullptr, team_}, initial,
                        context_);
  finish_setup(nodes_.front().local());
  if (world_->is_root())
    host_.emplace(spec, context_, servers_, initial, runner_.device(), start_.spent.now_ns());
  for (int stage = 0; stage < std::ssize(spec.strategy.stages); ++stage) {
    if (spec.strategy.stages[stage].has_round_message) message_stages_.push_back(stage);
  }
  for (const auto& [name, staleness] : servers_.state().tensors()) {
    if (host_ && !message_stages_.empty()) host_->state().adopt(name, staleness);
  }
}

AsyncNode* ScheduledFleet::own_node(int node) {
  return placement_->rank_of(node) == world_->rank() ? &nodes_[placement_->place_on_rank(node)] : nullptr;
}

std::vector<ModelState> ScheduledFleet::models() const {
  std::vector<ModelState> all;
  all.reserve(nodes_.size());
  for (const AsyncNode& node : nodes_) all.push_back(node.round_start());
  return all;
}

std::optional<ModelState> ScheduledFleet::share_server_model() const {
  ModelState model = host_ ? host_->model() : nodes_.front().round_start().empty_like();
  for (const Tensor& part : model.parts()) collectives_->broadcast(part, 0);
  return model;
}

Tensor ScheduledFleet::master_weights(int /*node*/) const { return host_ ? host_->model().params : Tensor(); }

std::string ScheduledFleet::server_warning() const {
  if (!host_) return "";
  const ServerSpec& server = *spec_->strategy.server;
  if (const auto live = std::ssize(membership_.live_nodes());
      server.pace.quorum && live < server.pace.quorum->size)
    return concat(
        "the run ended with fewer live nodes than its quorum, so the model lacks all updates since the "
        "server last had one; set ",
        server.stage, ".quorum to ", live, " or less");
  if (host_->updates() == 0) return idle_server_warning("give the server a smaller buffer or period");
  if (server.pace.quorum && host_->updates() < std::ssize(server.fragments))
    return concat("the server updated only ", host_->updates(), " of the model's ", server.fragments.size(),
                  " fragments, so the others are as the run started; train for longer");
  return "";
}

States ScheduledFleet::states() {
  States all;
  if (host_) all = {{"master", &context_.master}, {servers_owner, &host_->state()}};
  if (host_ && clients_.is_used()) all[clients_owner] = &clients_.state();
  for (AsyncNode& node : nodes_) all[concat("node-", node.local().id())] = &node.local().declared().all;
  return all;
}

void ScheduledFleet::resume_at(int64_t step) {
  step_ = step;
  std::map<int, int64_t> own;
  for (const AsyncNode& node : nodes_) own[node.local().id()] = node.progress();
  std::vector<int64_t> progress(spec_->nodes);
  for (const auto& of_rank : world_->all_gather(own)) {
    for (const auto& [node, updates] : of_rank) progress[node] = updates;
  }
  const bool has_begun = std::ranges::max(progress) > 0;
  agenda_.emplace(*spec_, start_, step, std::move(progress));
  follow_membership(agenda_->take_standing(step).live);
  reopen_step(host_ ? OpenStep::take_from(host_->state()) : OpenStep());
  if (!spec_->population || step > start_.step || has_begun || next_.events > 0) return;
  const std::vector<int> cohort = spec_->population->cohort(step + 1);
  world_->barrier();
  for (int node = 0; node < spec_->nodes; ++node) lend(cohort[node], node);
}

// Only the scheduler knows who is away at a time. With nobody there, the measurements take all nodes.
void ScheduledFleet::follow_membership(const std::vector<bool>& live) {
  if (!spec_->settings.failures.is_timed) return membership_.advance_to(step_);
  membership_.set_live(std::ranges::count(live, true) > 0 ? live : std::vector(live.size(), true));
}

// Only rank 0 has what was stored.
void ScheduledFleet::reopen_step(const OpenStep& stored) {
  next_ = {.updates = stored.updates};
  next_.event.tokens = stored.tokens;
  next_.event.series = stored.series;
  for (const Event& event :
       agenda_->take_applied(step_ + 1, world_->from_root([&] { return stored.events; }))) {
    note(event);
    if (host_ && event.kind == Event::Kind::arrival)
      next_.arrivals.push_back({event, stored.staleness.at(next_.arrivals.size())});
  }
}

void ScheduledFleet::store_open_step() {
  OpenStep open{.events = next_.events};
  for (const int64_t tokens : world_->all_gather(next_.event.tokens)) open.tokens += tokens;
  for (const std::vector<Update>& of_rank : world_->all_gather(next_.updates))
    open.updates.insert(open.updates.end(), of_rank.begin(), of_rank.end());
  if (!host_) return;
  std::ranges::move(host_->take_arrivals(), std::back_inserter(next_.arrivals));
  for (const Applied& arrival : next_.arrivals) open.staleness.push_back(arrival.staleness);
  next_.event.step = step_ + 1;
  servers_.add_series_to({&next_.event, 1});
  open.series = next_.event.series;
  open.store_in(host_->state());
}

void ScheduledFleet::lend(int client, int node) {
  AsyncNode* own = own_node(node);
  clients_.lend(client, node, own != nullptr ? &own->local() : nullptr);
}

void ScheduledFleet::work(int64_t step, int64_t most) {
  for (const auto& [node, round, count] : agenda_->plan_work(step, most, *placement_, world_->rank()))
    own_node(node)->work(round, count, [this](LocalNode& local) { compute(local); });
}

bool ScheduledFleet::prepare_step(int64_t most) {
  const int64_t step = step_ + 1;
  if (agenda_->updates_before_progress(step) <= most) return true;
  apply(agenda_->take_ready(step));
  work(step, std::min(most, agenda_->awaited_updates(step)));
  return false;
}

void ScheduledFleet::step(const BeforeSync& /*before_sync*/) {
  ++step_;
  for (apply(agenda_->take_ready(step_)); !agenda_->is_done(step_); apply(agenda_->take_ready(step_)))
    work(step_, agenda_->awaited_updates(step_));
  NextStep made = std::exchange(next_, {});
  made.event.step = step_;
  std::ranges::move(made.updates, std::back_inserter(pending_.updates));
  AsyncStep& async = pending_.steps.emplace_back(std::move(made.event)).async.emplace();
  Agenda::Standing standing = agenda_->take_standing(step_);
  follow_membership(standing.live);
  if (!host_) return;
  host_->end_step(membership_.live());
  async.live = membership_.live();
  async.spent = std::move(standing.spent);
  async.traffic = std::move(standing.traffic);
  async.arrivals = std::move(made.arrivals);
  std::ranges::move(host_->take_arrivals(), std::back_inserter(async.arrivals));
  for (Applied& arrival : async.arrivals) {
    Event& event = arrival.event;
    for (int64_t* time :
         {&event.time_ns, &event.round.replied_ns, &event.round.started_ns, &event.round.sent_ns})
      *time += start_.spent.now_ns();
  }
}

// Other ranks may be waiting for their replies, and cannot hear of an error until they have them.
void ScheduledFleet::defer_errors(const std::function<void()>& work) {
  try {
    const at::NoGradGuard no_grad;
    if (!error_) work();
  } catch (...) {
    error_ = std::current_exception();
  }
}

void ScheduledFleet::note(const Event& event) {
  ++next_.events;
  next_.event.examples += event.examples;
  if (event.kind != Event::Kind::arrival && event.kind != Event::Kind::pull) return;
  if (!spec_->traits.model_is_mean) {
    next_.event.transfers.push_back({stage_, Pattern::round_trip, 0, event.who, {event.who}, {event.bytes}});
  } else if (event.partner != no_partner) {
    const auto [first, second] = std::minmax(event.who, event.partner);
    next_.event.transfers.push_back(
        {stage_, Pattern::all_gather, 0, first, {first, second}, {event.bytes, event.bytes}});
  }
}

// All ranks go through the events in one order, so their messages cannot deadlock.
void ScheduledFleet::apply(const std::vector<Event>& events) {
  using enum Event::Kind;
  const auto crosses_ranks = [&](const Event& event) {
    const Event::Kind kind = event.kind;
    return (kind == arrival || kind == reply || kind == contribution || kind == offer) &&
           placement_->rank_of(event.who) != 0;
  };
  if (std::ranges::any_of(events, crosses_ranks)) world_->barrier();
  for (const Event& event : events) {
    note(event);
    switch (event.kind) {
      case report:
      case count:
      case pull:
      case take:
        if (AsyncNode* node = own_node(event.who)) defer_errors([&] { apply_on(*node, event); });
        break;
      case arrival:
        upload(event);
        break;
      case reply:
        download(event);
        break;
      case contribution:
        upload_fragment(event);
        break;
      case turn:
        if (host_) defer_errors([&] { host_->take_turn(event); });
        break;
      case offer:
        download_fragment(event);
        break;
      default:
        apply_relay(event);
    }
  }
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

// Returns the server's side of it, which holds its latest reply between arrivals.
Tensor ScheduledFleet::move_round_message(int stage, int node, bool is_upload) {
  const std::string& name = spec_->strategy.stages[stage].name;
  Tensor servers = context_.master.tensors().at(concat(name, ".", round_reply_state));
  AsyncNode* own = own_node(node);
  const Tensor nodes = own != nullptr ? own->local().declared().round_messages.at(name) : Tensor();
  const int rank = placement_->rank_of(node);
  if (own != nullptr && host_) {
    is_upload ? servers.copy_(nodes) : nodes.copy_(servers);
  } else if (own != nullptr || host_) {
    collectives_->move(host_ ? servers : nodes, is_upload ? rank : 0, is_upload ? 0 : rank);
  }
  return servers;
}

void ScheduledFleet::upload(const Event& event) {
  AsyncNode* node = own_node(event.who);
  if (node != nullptr) next_.event.tokens += node->count_tokens(event);
  if (node == nullptr && !host_) return;
  const ModelState& message = node != nullptr ? node->message() : host_->inbox();
  move(message, placement_->rank_of(event.who), 0);
  clients_.take_back(event.round.client, event.who, node != nullptr ? &node->local() : nullptr);
  if (host_) defer_errors([&] { host_->receive(event, message); });
  for (const int stage : message_stages_) {
    const Tensor reply = move_round_message(stage, event.who, /*is_upload=*/true);
    const Call call{.step = event.step, .stage = stage, .type = "float", .members = {event.who}};
    if (host_) defer_errors([&] { servers_.deliver(call, reply, {static_cast<int64_t>(reply.nbytes())}); });
  }
}

void ScheduledFleet::download(const Event& event) {
  const int node = event.who;
  AsyncNode* own = own_node(node);
  if (own != nullptr && host_) {
    own->message().assign(host_->reply_to(event));
  } else if (own != nullptr || host_) {
    move(host_ ? host_->reply_to(event) : own->message(), 0, placement_->rank_of(node));
  }
  for (const int stage : message_stages_) move_round_message(stage, node, /*is_upload=*/false);
  if (own != nullptr && event.is_for_replacement) own->local().replace(context_.blank_state);
  if (own != nullptr) defer_errors([&] { own->restart(event); });
  lend(event.round.client, node);
}

void ScheduledFleet::apply_on(AsyncNode& node, const Event& event) {
  if (event.kind == Event::Kind::report) node.report(event, next_.updates);
  if (event.kind == Event::Kind::pull) node.pull(event);
  if (event.is_for_replacement && event.fragment == 0) node.local().replace(context_.blank_state);
  if (event.kind == Event::Kind::take) node.take(event.fragment);
  if (event.kind != Event::Kind::count) return;
  next_.event.tokens += node.count_tokens(event);
  node.go_on();
}

void ScheduledFleet::move(const ModelState& model, int from, int to) {
  if (from == to) return;
  for (const Tensor& part : model.parts()) collectives_->move(part, from, to);
}

void ScheduledFleet::upload_fragment(const Event& event) {
  const AsyncNode* node = own_node(event.who);
  if (node == nullptr && !host_) return;
  const ModelState packed =
      node != nullptr ? node->sent(event.fragment) : host_->fragment(event.fragment).empty_like();
  move(packed, placement_->rank_of(event.who), 0);
  if (host_) defer_errors([&] { host_->collect(event, packed); });
}

void ScheduledFleet::download_fragment(const Event& event) {
  AsyncNode* node = own_node(event.who);
  if (node == nullptr && !host_) return;
  const ModelState packed = host_ ? host_->fragment(event.fragment) : node->sent(event.fragment).empty_like();
  move(packed, 0, placement_->rank_of(event.who));
  if (node != nullptr) defer_errors([&] { node->offer(event, packed); });
}

void ScheduledFleet::apply_relay(const Event& event) {
  for (AsyncNode& node : nodes_) {
    if (spec_->network.region_of(node.local().id()) == event.who)
      next_.event.tokens += node.count_tokens(event);
  }
  if (host_) defer_errors([&] { host_->relay(event); });
}

// Rounds that arrive at one moment count turn by turn, so that equal nodes fill the rows as in lockstep.
std::vector<StepEvent> ScheduledFleet::meet() {
  std::vector<int64_t> own_tokens;
  own_tokens.reserve(pending_.steps.size());
  for (StepEvent& event : pending_.steps) own_tokens.push_back(std::exchange(event.tokens, 0));
  for (const std::vector<int64_t>& of_rank : world_->all_gather(own_tokens)) {
    for (size_t i = 0; i < pending_.steps.size(); ++i) pending_.steps[i].tokens += of_rank[i];
  }
  for (std::vector<Update>& of_rank : world_->all_gather(std::exchange(pending_.updates, {}))) {
    for (Update& update : of_rank)
      pending_.steps.at(update.step - pending_.steps.front().step)
          .async->updates.push_back(std::move(update));
  }
  servers_.add_series_to(pending_.steps);
  for (StepEvent& event : pending_.steps) {
    std::ranges::sort(event.async->updates, {}, [](const Update& update) {
      return std::tuple(update.moment, update.place, update.node);
    });
  }
  return std::exchange(pending_.steps, {});
}

}  // namespace skerry
