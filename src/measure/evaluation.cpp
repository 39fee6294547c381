#include "measure/evaluation.hpp"

#include <algorithm>
#include <cmath>

#include "data/sampler.hpp"

namespace skerry {
namespace {

// Weights count in examples of the first batch, so that where all examples are alike, no rounding comes from
// them.
class WeightedMean {
 public:
  explicit WeightedMean(int64_t batch_size) : batch_size_(static_cast<double>(batch_size)) {}

  void add(double value, double weight) {
    if (weight == 0) return;
    if (unit_ == 0) unit_ = weight / batch_size_;
    sum_ += value * (weight / unit_);
    weight_ += weight / unit_;
  }

  bool is_empty() const { return unit_ == 0; }
  double value() const { return is_empty() ? NAN : sum_ / weight_; }

 private:
  double batch_size_;
  double unit_ = 0;
  double sum_ = 0;
  double weight_ = 0;
};

std::vector<int64_t> evaluated_clients(const RunSpec& spec) {
  if (!spec.settings.clients || spec.eval_examples == 0) return {};
  const int64_t all = spec.population ? spec.population->count() : spec.nodes;
  const int64_t count = std::min(all, spec.settings.clients->evaluated.value_or(all));
  return evenly_spaced(all, count, 0, count);
}

// The batches are small enough for every node to have a share. A loss that is no mean changes with the batch
// size, so it is taken on batches like those of training.
int64_t evaluation_batch(const RunSpec& spec, int64_t micro_batch) {
  const int64_t batch = spec.batches.largest_batch();
  if (spec.model.module() != nullptr && !spec.model.module()->parts_add_up()) return batch;
  return std::min({micro_batch, batch, (spec.eval_examples + spec.nodes - 1) / spec.nodes});
}

}  // namespace

Evaluator::Evaluator(const RunSpec& spec, const ModelRunner& runner, int64_t micro_batch, const World& world,
                     Team* team)
    : whole_{{spec.batches.data().val, spec.eval_examples, evaluation_batch(spec, micro_batch)}},
      clients_(evaluated_clients(spec)),
      layouts_(&spec.model.layouts()),
      load_key_(spec.key("validation")),
      pass_key_(spec.key("evaluation")),
      runner_(&runner),
      world_(&world),
      team_(team) {
  if (clients_.empty()) return;
  const int64_t examples = spec.settings.clients->evaluated_examples;
  for (SharedDataset& own : spec.batches.val_of(clients_, examples))
    client_samples_.push_back(
        {std::move(own), examples, std::min(micro_batch, spec.batches.largest_batch())});
}

// Each batch's sample, and its first example.
std::vector<std::pair<size_t, int64_t>> Evaluator::batches_of(bool is_of_clients) const {
  const std::vector<Sample>& samples = samples_of(is_of_clients);
  std::vector<std::pair<size_t, int64_t>> batches;
  for (size_t i = 0; i < samples.size(); ++i) {
    for (int64_t start = 0; start < samples[i].count(); start += samples[i].batch_size)
      batches.emplace_back(i, start);
  }
  return batches;
}

// The four numbers of ModelRunner::evaluate() for each batch, up to where it gave up.
std::vector<double> Evaluator::measure(const ModelState& model, const Stretch& stretch,
                                       const std::function<bool()>& give_up) const {
  const auto batches = batches_of(stretch.is_of_clients);
  // An evaluation leaves no trace in the model, whatever its passes change.
  const ModelState copy{runner_->module() == nullptr ? model.params : model.params.clone(),
                        model.statistics.clone(), model.counters.clone()};
  const ModelTensors tensors = views_of(*layouts_, copy);
  const Tensor rows = at::empty({stretch.end - stretch.first, 4}, model.params.options().dtype(at::kDouble));
  int64_t done = 0;
  for (; done < rows.size(0) && !give_up(); ++done) {
    const auto [index, start] = batches[stretch.first + done];
    const Sample& sample = samples_of(stretch.is_of_clients)[index];
    const auto examples = evenly_spaced(sample.data->size(), sample.count(), start,
                                        std::min(sample.count(), start + sample.batch_size));
    rows[done].copy_(runner_->evaluate(tensors, sample.data->load(examples, load_key_.fold(start)),
                                       pass_key_.fold(start)));
    copy.statistics.copy_(model.statistics);
    copy.counters.copy_(model.counters);
  }
  const Tensor own = rows.narrow(0, 0, done).cpu();
  return {own.const_data_ptr<double>(), own.const_data_ptr<double>() + own.numel()};
}

std::vector<double> Evaluator::measure_in_team(const ModelState& model, const Stretch& stretch,
                                               const std::function<bool()>& give_up) const {
  const auto own = [&] {
    return pack(measure(model, stretch.share(team_->member(), team_->size()), give_up));
  };
  std::vector<double> numbers;
  for (const std::string& packed : team_->work_on(model, own))
    std::ranges::copy(unpack<std::vector<double>>(packed), std::back_inserter(numbers));
  return numbers;
}

void Evaluator::help(const std::string& details, const ModelState& room,
                     const std::function<bool()>& give_up) const {
  measure_in_team(room, unpack<Stretch>(details), give_up);
}

// The examples are cut into the same batches on any number of ranks, and the losses added in one order.
std::optional<std::vector<Score>> Evaluator::scores(const ModelState& model, bool is_of_clients,
                                                    const std::function<bool()>& give_up) const {
  const std::vector<Sample>& samples = samples_of(is_of_clients);
  const auto batches = batches_of(is_of_clients);
  const Stretch stretch =
      Stretch{is_of_clients, 0, std::ssize(batches)}.share(world_->rank(), world_->size());
  if (team_ != nullptr) team_->summon({Team::Task::scoring, pack(stretch)});
  const std::vector<double> own =
      team_ == nullptr ? measure(model, stretch, give_up) : measure_in_team(model, stretch, give_up);
  std::vector<double> numbers;
  for (const std::vector<double>& of_rank : world_->all_gather(own))
    numbers.insert(numbers.end(), of_rank.begin(), of_rank.end());
  if (numbers.size() < 4 * batches.size()) return std::nullopt;

  std::vector<Score> found;
  for (size_t i = 0, batch = 0; i < samples.size(); ++i) {
    WeightedMean loss(samples[i].batch_size);
    WeightedMean accuracy(samples[i].batch_size);
    for (; batch < batches.size() && batches[batch].first == i; ++batch) {
      loss.add(numbers[4 * batch], numbers[4 * batch + 1]);
      accuracy.add(numbers[4 * batch + 2], numbers[4 * batch + 3]);
    }
    found.push_back({loss.value(), accuracy.value(), loss.is_empty()});
  }
  return found;
}

std::optional<Score> Evaluator::score(const ModelState& model, const std::function<bool()>& give_up) const {
  const auto found = scores(model, /*is_of_clients=*/false, give_up);
  if (!found) return std::nullopt;
  if (found->front().is_empty)
    throw SharedError(ExitCode::bad_input,
                      "no validation example has a scored target; raise eval.examples, or use other data");
  return found->front();
}

// Models that are equal, as they often are after a sync, are scored once.
std::optional<Evaluation> Evaluator::evaluate(Replicas& replicas, const Tensor& master,
                                              const std::function<bool()>& give_up) const {
  std::vector<std::pair<ModelState, Score>> scored;
  const auto score_once = [&](const ModelState& model) {
    for (const auto& earlier : scored) {
      if (world_->from_root([&] { return earlier.first == model; })) return std::optional(earlier.second);
    }
    const std::optional<Score> result = score(model, give_up);
    if (result) scored.emplace_back(model, *result);
    return result;
  };
  const ModelState mean = replicas.model();
  const auto global = score_once(mean);
  if (!global) return std::nullopt;
  Evaluation evaluation{*global, std::nullopt};
  if (replicas.is_live(0)) {
    evaluation.local = score_once(replicas.first_live());
    if (!evaluation.local) return std::nullopt;
  }
  if (master.defined()) {
    evaluation.master = score_once({master, mean.statistics, mean.counters});
    if (!evaluation.master) return std::nullopt;
  }
  if (clients_.empty()) return evaluation;
  const auto own = scores(mean, /*is_of_clients=*/true, give_up);
  if (!own) return std::nullopt;
  for (size_t i = 0; i < clients_.size(); ++i) evaluation.clients.push_back({clients_[i], own->at(i)});
  return evaluation;
}

}  // namespace skerry
