#include "train/trainer.hpp"

#include <algorithm>
#include <cmath>

#include "base/slurm.hpp"
#include "folder/run_folder.hpp"
#include "kernels/attention_backend.hpp"
#include "measure/summary.hpp"

namespace skerry {
namespace {

constexpr int64_t most_steps_between_meetings = 1000;
constexpr const char* model_format_version = "1";

template <class... Parts>
SharedError divergence(int64_t step, const Parts&... parts) {
  return SharedError(ExitCode::diverged, "the run diverged at step ", step, ": ", parts...,
                     ". The metrics up to there are kept; try a lower optim.lr, or set optim.clip");
}

}  // namespace

Trainer::Trainer(const RunSpec& spec, const Launch& launch, const World& world, Fleet& fleet,
                 Recorder& recorder, Log& log)
    : spec_(spec),
      launch_(launch),
      world_(world),
      fleet_(fleet),
      recorder_(recorder),
      log_(log),
      micro_batch_(std::min(launch.micro_batch.size, spec.batches.batch())),
      checkpoints_(spec, world, fleet, recorder),
      stop_request_(spec.settings.checkpoint.margin_s),
      step_(checkpoints_.restore(log)),
      progress_(log, step_, spec.steps, spec.tokens_per_step()) {
  fleet.resume_at(step_);
  if (step_ == 0 || !world.is_root()) return;
  earlier_wall_s_ = recorder.metrics().values("time/wall").back();
  log.line(concat("Resuming from the checkpoint of step ", step_));
}

ExitCode Trainer::run() {
  ExitCode outcome{};
  try {
    world_.together([&] { outcome = loop(); });
  } catch (const SharedError& error) {
    try {
      if (world_.is_root()) recorder_.publish(error.code() == ExitCode::diverged ? "diverged" : "stopped");
    } catch (const Error& second) {
      log_.warn(concat("the newest metrics were not saved: ", second.what()));
    }
    throw;
  }
  return outcome;
}

ExitCode Trainer::loop() {
  if (world_.is_root()) recorder_.publish("running");
  // At step 0, and where the last start gave this step's evaluation up.
  const bool evaluated = world_.from_root([&] {
    const auto& steps = recorder_.metrics().values("eval/step");
    return !steps.empty() && steps.back() == static_cast<double>(step_);
  });
  if (!evaluated && !run_evaluation()) return stop(decide().stop_reason);
  wall_.restart();
  progress_.start();

  while (step_ < spec_.steps) {
    fleet_.step(++step_, micro_batch_);
    step_ends_s_.push_back(wall_.seconds());
    if (!meeting_due()) continue;

    collect_records();
    record_attention();
    if (spec_.settings.eval.correlation_every.ends_at(step_)) run_correlation();
    if (run_evaluation() && step_ == spec_.steps) break;
    const Decision decision = decide();
    if (decision.save || !decision.stop_reason.empty()) save();
    if (!decision.stop_reason.empty()) return stop(decision.stop_reason);
    if (world_.is_root()) recorder_.publish_if_due();
  }
  finish();
  return ExitCode::finished;
}

bool Trainer::evaluation_due() const {
  return spec_.eval_examples > 0 &&
         (step_ == 0 || step_ == spec_.steps || spec_.settings.eval.every.ends_at(step_));
}

bool Trainer::meeting_due() const {
  const Settings& settings = spec_.settings;
  const Interval& interval = settings.run.meet_every;
  return (interval.steps > 0 ? is_due(interval.steps)
                             : std::ssize(step_ends_s_) >= steps_between_meetings_) ||
         step_ == spec_.steps || step_ == settings.run.stop_after || evaluation_due() ||
         settings.eval.correlation_every.ends_at(step_) || is_due(settings.checkpoint.every.steps);
}

void Trainer::collect_records() {
  const auto records = fleet_.meet();
  step_ends_s_.back() = wall_.seconds();  // only now is it certain that every device has got there
  double loss_sum = 0;
  double losses = 0;
  for (size_t i = 0; i < step_ends_s_.size(); ++i) {
    const int64_t step = step_ - static_cast<int64_t>(step_ends_s_.size() - 1 - i);
    std::vector<const StepRecord*> by_node;
    by_node.reserve(records.size());
    for (const auto& node : records) by_node.push_back(&node[i]);
    if (world_.is_root()) recorder_.add_step(step, by_node, earlier_wall_s_ + step_ends_s_[i]);
    for (size_t node = 0; node < by_node.size(); ++node) {
      if (!by_node[node]->live) continue;
      const double loss = by_node[node]->loss;
      if (!std::isfinite(loss)) throw divergence(step, "the loss of node ", node, " is ", std::abs(loss));
      loss_sum += loss;
      ++losses;
    }
  }
  progress_.show_step(step_, loss_sum / losses);
}

void Trainer::record_attention() {
  const std::optional<std::string>& backend = fleet_.attention();
  if (!backend || !recorder_.set_attention(*backend) || backend->find(slow_attention) == std::string::npos)
    return;
  log_.warn(concat(
      "attention runs on LibTorch's math backend, which builds the whole matrix of weights and is slow; ",
      launch_.hardware.device.is_cpu()
          ? "on a CPU, use the built-in GPT with fused kernels in fp32, or turn attention's dropout off"
          : "on a GPU, set run.precision to bf16, and make the size of a head a multiple of 8"));
}

// Any rank may have been signalled. Rank 0's clock decides the rest.
Trainer::Decision Trainer::decide() {
  const CheckpointSettings& checkpoint = spec_.settings.checkpoint;
  const double interval_s = since_meeting_.seconds();
  const double affordable =
      spec_.settings.run.meet_every.seconds / interval_s * static_cast<double>(step_ends_s_.size());
  const int64_t pace = std::clamp<int64_t>(
      std::llround(affordable), 1, std::min(2 * steps_between_meetings_, most_steps_between_meetings));
  const bool time_to_save = checkpoint.every.seconds > 0 && since_save_.seconds() >= checkpoint.every.seconds;
  const std::string reason = step_ == spec_.settings.run.stop_after && !step_ends_s_.empty()
                                 ? "run.stop-after"
                                 : stop_request_.reason(interval_s + 2 * save_cost_s_);
  const std::vector<Decision> proposals = world_.all_gather(Decision{reason, time_to_save, pace});

  Decision decision = proposals.front();
  for (const Decision& proposal : proposals) {
    if (decision.stop_reason.empty()) decision.stop_reason = proposal.stop_reason;
  }
  steps_between_meetings_ = decision.steps_to_next_meeting;
  decision.save = decision.save || is_due(checkpoint.every.steps);
  step_ends_s_.clear();
  since_meeting_.restart();
  return decision;
}

void Trainer::require_finite_weights() const {
  if (const auto node = fleet_.broken_node())
    throw divergence(step_, "the weights of node ", *node, " are not finite");
}

// Returns false if it was given up: a long evaluation must not keep the run from saving in time.
bool Trainer::run_evaluation() {
  if (!evaluation_due()) return true;
  const Stopwatch stopwatch;
  const auto result = evaluate(spec_, world_, fleet_, micro_batch_, [&] {
    return stopwatch.seconds() > 1 && !stop_request_.reason(2 * save_cost_s_).empty();
  });
  if (!result) return false;
  if (world_.is_root()) recorder_.add_evaluation(step_, *result);
  if (step_ > 0) record_merge();
  const bool local_is_finite = !result->local || std::isfinite(result->local->loss);
  if (!std::isfinite(result->global.loss) || !local_is_finite) {
    require_finite_weights();
    throw divergence(step_, "the validation loss of ", local_is_finite ? "the nodes' mean" : "node 0",
                     " is not finite");
  }
  progress_.show_evaluation(step_, *result);
  return true;
}

// On a real network, the averaged model exists only once the replicas have been merged.
void Trainer::record_merge() {
  const bool replicas_agree = fleet_.common_model().has_value();
  const int64_t bytes = 4 * spec_.model.layout().size() + spec_.model.layouts().buffer_bytes();
  if (world_.is_root()) recorder_.add_merge(step_, replicas_agree ? 0 : bytes);
}

ExitCode Trainer::stop(const std::string& reason) {
  if (world_.is_root()) {
    recorder_.publish("stopped");
    leave_stop_note(reason);
  }
  log_.line(concat("Stopped after step ", step_, step_ > 0 ? " with a checkpoint" : "", " (", reason,
                   "). Run the same command, less any --overwrite, to resume."));
  return ExitCode::stopped;
}

void Trainer::run_correlation() {
  const std::vector<int> live = fleet_.membership().live_nodes();
  const auto common = fleet_.common_model();
  const Correlation result =
      common ? correlate_equals(common->params, live, spec_.nodes)
             : correlate(fleet_.collectives(), launch_.placement, fleet_.own_params(), live);
  if (world_.is_root()) recorder_.add_correlation(step_, result);
}

void Trainer::save() {
  const Stopwatch stopwatch;
  require_finite_weights();
  checkpoints_.save(step_);
  save_cost_s_ = stopwatch.seconds();
  since_save_.restart();
}

// The model comes first: "finished" promises that it is there.
void Trainer::finish() {
  require_finite_weights();
  if (!evaluation_due()) record_merge();
  const ModelState mean = fleet_.mean_model();
  if (!world_.is_root()) return;
  Metadata metadata{{"format", "pt"}, {"format_version", model_format_version}};
  metadata.insert(spec_.batches.data().notes.begin(), spec_.batches.data().notes.end());
  for (const Option& option : spec_.options().declared()) {
    if (option.key.starts_with("model.") && option.files.empty() && !option.value.empty())
      metadata[option.key] = option.value;
  }
  write_safetensors(spec_.settings.run.out / model_file, spec_.model.named(mean), metadata);
  recorder_.publish("finished");
  log_.line(closing_summary(recorder_.metrics(), spec_.settings.run.out));
}

}  // namespace skerry
