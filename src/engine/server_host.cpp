#include "engine/server_host.hpp"

#include <algorithm>
#include <utility>

#include "base/errors.hpp"
#include "engine/generators.hpp"

namespace skerry {

void ServerHost::add(const std::string& stage_name, Server* server, Stage& stage, int nodes) {
  const Tensor zeros = at::zeros({nodes}, at::kLong);
  if (server == nullptr) {
    entries_.push_back({stage_name,
                        [&stage](const Message& message) { stage.on_master(message.mean, message.step); },
                        zeros});
  } else {
    entries_.push_back({stage_name, [server](const Message& message) { server->receive(message); },
                        state_.declare(stage_name + ".staleness", zeros)});
  }
}

Key ServerHost::key_for(const Call& call, bool is_measuring) {
  if (std::exchange(step_, call.step) != call.step) messages_.clear();
  const Key key = spec_->stage_key(call.stage, is_measuring ? "measuring" : "server", call.step)
                      .fold(call.members.front());
  return key.fold(messages_[key.bits()]++);
}

void ServerHost::deliver(const Call& call, const Tensor& mean, const std::vector<int64_t>& bytes,
                         const Tensor& rows) {
  const Entry& entry = entries_.at(call.stage);
  series_.begin_step(call.step);
  const auto record = [&](Series series, double value) { series_.add(series.index, value); };
  Message message{mean, call.step, {}, record, std::ranges::max(bytes) == 0};
  auto* staleness = entry.staleness.mutable_data_ptr<int64_t>();
  for (size_t i = 0; i < call.members.size(); ++i)
    message.senders.push_back({call.members[i], bytes[i], staleness[call.members[i]]});
  if (rows.defined()) mean.zero_();
  for (int64_t i = 0; rows.defined() && i < rows.size(0); ++i) {
    Sender& sender = message.senders[i];
    sender.values = rows[i];
    mean.add_(sender.values,
              spec_->batches.weights().among(call.members, sender.node) / static_cast<double>(rows.size(0)));
  }
  if (!message.is_measuring) {
    entry.staleness.add_(1);
    for (const int node : call.members) staleness[node] = 0;
  }

  seed_generators(*spec_, key_for(call, message.is_measuring));
  try {
    const at::NoGradGuard no_grad;
    entry.receive(message);
  } catch (const std::exception&) {
    rethrow_at(concat("step ", call.step, ", the server of stage ", entry.stage_name));
  }
}

bool ServerHost::apply(AsyncServer& rule, const Tensor& weights, const Arrival& arrival, const Key& key) {
  series_.begin_step(arrival.step);
  seed_generators(*spec_, key);
  try {
    const at::NoGradGuard no_grad;
    return rule.receive(weights, arrival);
  } catch (const std::exception&) {
    rethrow_at(concat("step ", arrival.step, ", the server of stage ", spec_->strategy.server->stage));
  }
}

void ServerHost::add_series_to(std::span<StepEvent> events) {
  for (auto& [step, values] : series_.take()) {
    for (auto& [index, numbers] : values) recorded_[step][index] = std::move(numbers);
  }
  for (StepEvent& event : events) {
    for (auto& [index, numbers] : recorded_[event.step]) event.series[index] = std::move(numbers);
  }
  if (!events.empty()) recorded_.erase(recorded_.begin(), recorded_.upper_bound(events.back().step));
}

}  // namespace skerry
