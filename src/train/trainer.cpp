#include "train/trainer.hpp"

#include <algorithm>
#include <cmath>

#include "base/script_event.hpp"
#include "folder/same_run.hpp"
#include "kernels/attention_backend.hpp"
#include "measure/summary.hpp"
#include "train/description.hpp"

namespace skerry {
namespace {

template <class... Parts>
SharedError divergence(const RunSpec& spec, int64_t step, const Parts&... parts) {
  return SharedError(ExitCode::diverged, "the run diverged at step ", step, ": ", parts...,
                     ". The metrics up to there are kept; ",
                     spec.corruption.changes_messages()
                         ? "if failures.corrupt is the cause, use a strategy that has the option merge, such "
                           "as diloco, and set that to median"
                         : "try a lower optim.lr, or set optim.clip");
}

}  // namespace

Trainer::Trainer(const RunSpec& spec, const Launch& launch, Fleet& fleet, Collectives& collectives,
                 Team* team, RunFolder* folder, Metrics description, Log& log)
    : spec_(spec),
      launch_(launch),
      world_(collectives.world()),
      fleet_(fleet),
      collectives_(collectives),
      folder_(folder),
      log_(log),
      input_watch_(spec.inputs),
      checkpoints_(spec.settings.run.out, folder, fleet.states(), spec.settings.checkpoint.keep, world_),
      evaluator_(spec, fleet.runner(), launch.micro_batch.size, world_, team),
      standing_(restore(std::move(description))),
      pacer_(spec.settings.run, spec.settings.checkpoint, world_, step(), spec.traits.has_server),
      progress_(log, step(), spec.settings.run.has_length() ? spec.steps : 0, standing_.totals.tokens),
      earlier_wall_s_(standing_.totals.wall_s) {
  if (world_.is_root()) kept_notice_.emplace(saved_at_.value_or(0));
  // The tests hold the built-in stages to their forecasts.
  if (world_.is_root() && spec.has_plugins()) forecast_check_.emplace(spec);
}

Trainer::Standing Trainer::restore(Metrics description) {
  const auto is_own = [&](const Metrics& stored) {
    return is_of_run(description.attribute(run_id_attribute), spec_, resolved_options(spec_, launch_),
                     stored);
  };
  saved_at_ = checkpoints_.restore(description, input_watch_.late_inputs(), is_own, log_);
  const int64_t step = saved_at_.value_or(spec_.first_step);
  fleet_.resume_at(step);
  if (saved_at_) log_.line(concat("Resuming from the checkpoint of step ", step));
  return world_.from_root([&] {
    const Position stored(description);
    Standing standing{step, stored.totals, stored.validation_loss.has_value()};
    if (step > spec_.first_step) {
      const bool was_due = fleet_.is_evaluation_due(step);
      standing.end_reason =
          end_reason(step, stored.simulated_s, was_due ? stored.validation_loss : std::nullopt);
      // A run that has been made longer must not keep the evaluation that it had only because it ended.
      if (!was_due && standing.end_reason.empty()) {
        for (const char* group : {"eval", "merge"}) description.remove_rows(group, step);
        if (spec_.settings.clients) description.remove_rows("client_eval", step);
        standing.is_evaluated = false;
      }
    }
    recorder_.emplace(spec_, std::move(description));
    return standing;
  });
}

std::string Trainer::end_reason(int64_t step, double simulated_s, std::optional<double> loss) const {
  const RunSettings& run = spec_.settings.run;
  if (step == spec_.steps) return "steps";
  if (run.stop_at_time_s > 0 && simulated_s >= run.stop_at_time_s) return "time";
  return loss && run.stop_at_loss && *loss <= *run.stop_at_loss ? "loss" : "";
}

RunResult Trainer::run() {
  RunResult result;
  try {
    world_.together([&] {
      try {
        result = loop();
      } catch (const SharedError&) {
        throw;
      } catch (const std::exception&) {
        input_watch_.check(log_);  // a changed input explains an error better than the error itself does
        throw;
      }
    });
  } catch (const SharedError& error) {
    try {
      if (folder_ != nullptr && folder_->is_held())
        end_as(error.code() == ExitCode::diverged ? "diverged" : "stopped");
    } catch (const Error& second) {
      log_.warn(concat("the newest metrics were not saved: ", second.what()));
    }
    throw;
  }
  return result;
}

void Trainer::open_folder() {
  history_.emplace(*folder_, spec_.settings.run.history_bytes);
  history_->begin(recorder_->metrics(), step());
  publish("running");
  folder_->remove_model();
  // A branch reads that checkpoint whenever it resumes, and its trunk may train on meanwhile.
  if (spec_.settings.trunk) spec_.settings.trunk->checkpoint().pin();
}

RunResult Trainer::loop() {
  if (folder_ != nullptr) open_folder();
  if (Replicas start = replicas(); !standing_.is_evaluated && !run_evaluation(start))
    return stop(pacer_.decide(step()).stop_reason);
  show_evaluation();
  wall_.restart();
  progress_.start();

  while (!has_ended()) {
    if (const std::string reason = prepare_step(); !reason.empty()) return stop_within_step(reason);
    make_step();
    if (!meeting_due()) continue;

    if (meet() && has_ended()) break;
    if (history_) history_->trim(recorder_->metrics(), step());
    const Pacer::Decision decision = pacer_.decide(step());
    const bool stops = !decision.stop_reason.empty();
    if (decision.save || stops)
      save(decision.is_interim && !stops ? CheckpointKind::interim : CheckpointKind::regular);
    show_evaluation();
    if (stops) return stop(decision.stop_reason);
    if (folder_ != nullptr && folder_->is_time_to_publish()) publish("running");
  }
  show_evaluation();
  finish();
  return {};
}

bool Trainer::meeting_due() const {
  return pacer_.meeting_due(step()) || time_check_due() || evaluation_due() || correlation_due(step()) ||
         step() == spec_.steps;
}

// Returns a reason to stop, or "".
std::string Trainer::prepare_step() {
  for (Stopwatch stopwatch; !fleet_.prepare_step(pacer_.updates_between_checks()); stopwatch.restart()) {
    if (std::string reason = pacer_.check_within_step(stopwatch.seconds()); !reason.empty()) return reason;
  }
  return "";
}

// The checkpoint of the latest step also holds the updates that the nodes have made since.
RunResult Trainer::stop_within_step(const std::string& reason) {
  if (!step_ends_s_.empty()) meet();
  fleet_.store_open_step();
  save(CheckpointKind::regular);
  return stop(reason);
}

void Trainer::make_step() {
  ++standing_.step;
  if (correlation_due(step()) && spec_.nodes > 1) {
    fleet_.step([&](int stage) {
      correlations_before_stage_[stage] = replicas().correlation(spec_.settings.eval.keeps_matrices);
    });
  } else {
    fleet_.step({});
  }
  step_ends_s_.push_back(wall_.seconds());
}

// A branch has its trunk's score to start from, unless it is scored on other data.
bool Trainer::evaluation_due() const {
  const auto has_other_data = [&] {
    const Trunk& trunk = *spec_.settings.trunk;
    return trunk.option("eval.examples") != spec_.options().find("eval.examples")->value ||
           std::ranges::any_of(std::array{examples_key, "data.val"}, [&](const char* key) {
             return spec_.inputs.contains(key) ? !spec_.inputs.at(key).has_fingerprint(trunk.input(key))
                                               : !trunk.input(key).empty();
           });
  };
  const bool is_start = step() == spec_.first_step && (!spec_.branch || has_other_data());
  return spec_.eval_examples > 0 && (is_start || has_ended() || fleet_.is_evaluation_due(step()));
}

// Only rank 0 has the simulated clock, and only at a meeting.
bool Trainer::time_check_due() const {
  return spec_.settings.run.stop_at_time_s > 0 && step() >= next_time_check_ &&
         fleet_.may_have_reached_time_limit();
}

// Returns the simulated time.
double Trainer::check_time() {
  const int64_t safe_steps = world_.from_root([&] {
    return recorder_->timeline().steps_before(spec_.settings.run.stop_at_time_s, spec_, fleet_.membership());
  });
  next_time_check_ = step() + safe_steps + 1;
  return world_.from_root([&] { return recorder_->simulated_s(); });
}

// Returns false if an evaluation was given up.
bool Trainer::meet() {
  const std::vector<StepEvent> events = fleet_.meet();
  input_watch_.check_if_due(log_);
  if (step() >= 4 * module_checked_at_) require_unchanged_module();  // ever more rarely, since it is slow
  world_.barrier();  // nothing is recorded if any rank has read a changed input
  record_steps(events);
  record_attention();
  standing_.end_reason = end_reason(step(), time_check_due() ? check_time() : 0, std::nullopt);
  Replicas now = replicas();
  if (correlation_due(step())) record_correlation(events.back(), now);
  return run_evaluation(now);
}

void Trainer::record_steps(const std::vector<StepEvent>& events) {
  step_ends_s_.back() = wall_.seconds();  // only now is it certain that every device has got there
  Totals& totals = standing_.totals;
  double loss_sum = 0;
  int64_t batches = 0;
  for (size_t i = 0; i < events.size(); ++i) {
    const StepEvent& event = events[i];
    totals.examples += event.examples;
    totals.tokens += event.tokens;
    totals.wall_s = earlier_wall_s_ + step_ends_s_[i];
    if (recorder_) recorder_->add_step(event, totals);
    if (forecast_check_) forecast_check_->add_step(event);
    for (const auto& [node, loss] : event.batch_losses()) {
      if (!std::isfinite(loss))
        throw divergence(spec_, event.step, "the loss of node ", node, " is ", std::abs(loss));
      loss_sum += loss;
      ++batches;
    }
  }
  step_ends_s_.clear();
  if (batches > 0 || !spec_.traits.has_server) shown_loss_ = loss_sum / static_cast<double>(batches);
  // The first line waits for the first checkpoint, so that whoever sees it can interrupt the run safely.
  if (log_.has_bar() || !pacer_.awaits_first_save() || step() == spec_.steps) show_step();
}

void Trainer::show_step() { progress_.show_step(step(), shown_loss_, standing_.totals.tokens); }

void Trainer::show_evaluation() {
  if (const auto evaluation = std::exchange(unshown_evaluation_, {}))
    progress_.show_evaluation(step(), *evaluation, fleet_.round_number(step()));
}

// A stage that syncs in a step for which it announced no sync has had no measurement made before it.
void Trainer::record_correlation(const StepEvent& event, Replicas& replicas) {
  const Correlation at_end = replicas.correlation(spec_.settings.eval.keeps_matrices);
  const auto before = std::exchange(correlations_before_stage_, {});
  const std::optional<int> stage = first_sync(event.transfers);
  if (recorder_)
    recorder_->add_correlation(step(), at_end,
                               !fleet_.pauses_before_syncs() ? nullptr
                               : !stage                      ? &at_end
                               : before.contains(*stage)     ? &before.at(*stage)
                                                             : nullptr);
}

void Trainer::record_attention() {
  const std::optional<std::string>& backend = fleet_.attention();
  if (!recorder_ || !backend || std::exchange(has_recorded_attention_, true)) return;
  recorder_->set_attribute("attention", *backend);
  if (backend->find(slow_attention) == std::string::npos) return;
  log_.warn(concat(
      "attention runs on LibTorch's math backend, which builds the whole matrix of weights and is slow; ",
      launch_.hardware.device.is_cpu()
          ? "on a CPU, use the built-in GPT with fused kernels, or turn attention's dropout off"
          : "on a GPU, set run.precision to bf16, and make the size of a head a multiple of 8"));
}

// Returns false if it was given up: a long evaluation must not keep the run from saving in time.
bool Trainer::run_evaluation(Replicas& replicas) {
  if (!evaluation_due()) return true;
  const Stopwatch stopwatch;
  const Tensor master = spec_.strategy.master_scope
                            ? replicas.share(fleet_.master_weights(fleet_.membership().live_nodes().front()))
                            : Tensor();
  const auto result = evaluator_.evaluate(
      replicas, master, [&] { return stopwatch.seconds() > 1 && pacer_.is_asked_to_stop(); });
  if (!result) return false;
  if (spec_.batches.data().opens_on_demand || !input_watch_.late_inputs().empty()) {
    input_watch_.check_if_due(log_);  // there may be a file for each of very many clients
  } else {
    input_watch_.check(log_);
  }
  world_.barrier();
  if (recorder_) recorder_->add_evaluation(step(), *result);
  if (step() > spec_.first_step) record_merge(replicas);
  const bool local_is_finite = !result->local || std::isfinite(result->local->loss);
  if (!std::isfinite(result->global.loss) || !local_is_finite) {
    require_finite_weights();
    throw divergence(spec_, step(), "the validation loss of ",
                     !local_is_finite          ? "node 0"
                     : spec_.traits.has_server ? "the server"
                                               : "the nodes' mean",
                     " is not finite");
  }
  unshown_evaluation_ = result;
  if (!has_ended() && step() > spec_.first_step)
    standing_.end_reason = end_reason(step(), 0, result->global.loss);
  return true;
}

// On a real network, the averaged model exists only once the replicas have been merged.
void Trainer::record_merge(Replicas& replicas) {
  const bool is_one =
      spec_.traits.model_is_mean ? spec_.nodes == 1 : spec_.traits.has_server || replicas.agree();
  const int64_t bytes = is_one ? 0 : spec_.model.layouts().bytes();
  if (recorder_) recorder_->add_merge(step(), bytes);
}

// Names weights that are not finite, or is empty.
std::string Trainer::broken_weights() const {
  if (const auto node = replicas().broken_node()) return concat("the weights of node ", *node);
  const auto is_finite = [&] { return fleet_.master_weights(0).isfinite().all().item<bool>(); };
  return spec_.traits.has_server && !world_.from_root(is_finite) ? "the server's weights" : "";
}

void Trainer::require_finite_weights() const {
  if (const std::string weights = broken_weights(); !weights.empty())
    throw divergence(spec_, step(), weights, " are not finite");
}

// Nothing is saved that a changed input, or state that no checkpoint holds, has had a part in.
void Trainer::require_sound() {
  input_watch_.check(log_);
  require_unchanged_module();
}

void Trainer::require_unchanged_module() {
  if (const Module* module = spec_.model.module()) module->require_unchanged();
  module_checked_at_ = step();
}

void Trainer::publish(const std::string& status) {
  if (!recorder_) return;
  recorder_->set_attribute("status", status);
  const Metrics& metrics = recorder_->metrics();
  const bool is_joined = status != "running" && !metrics.history_files().empty();
  // Joining takes long, and a stopped run may be killed soon. "finished" promises a file that stands alone.
  if (!is_joined || status != "finished") folder_->publish(metrics);
  if (!is_joined) return;
  try {
    folder_->publish_whole(metrics);
  } catch (const RunError& error) {
    folder_->publish(metrics);
    log_.warn(
        concat(metrics_file, " still needs the folder ", history_folder, " beside it (", error.what(), ")"));
  }
}

// Publishes the status with which this start ends.
void Trainer::end_as(const std::string& status) {
  if (!recorder_) return;
  publish(status);
  if (forecast_check_) {
    for (const std::string& warning : forecast_check_->warnings()) log_.warn(warning);
  }
  if (status == "stopped") return;
  checkpoints_.remove_interim();
  ScriptEvent("ended").text("status", status).write();
}

void Trainer::save(CheckpointKind kind) {
  const Stopwatch stopwatch;
  require_sound();
  // The step at which a run is found to have diverged must not depend on the timing of interim checkpoints.
  if (kind == CheckpointKind::interim && !broken_weights().empty()) return;
  if (kind != CheckpointKind::interim) require_finite_weights();
  const CheckpointSettings& settings = spec_.settings.checkpoint;
  if (settings.is_kept_at(step()) || (has_ended() && settings.keeps_final)) kind = CheckpointKind::pinned;
  checkpoints_.save(step(), recorder_ ? &recorder_->metrics() : nullptr, describe_model(spec_),
                    input_watch_.late_inputs(), kind);
  saved_at_ = step();
  if (kept_notice_) kept_notice_->keep(step());
  if (world_.is_root()) ScriptEvent("saved").number("step", step()).write();
  const bool was_first = pacer_.awaits_first_save();
  pacer_.count_save(kind, stopwatch.seconds());
  if (was_first && !has_ended()) show_step();
}

RunResult Trainer::stop(const std::string& reason) {
  end_as("stopped");
  log_.line(concat("Stopped after step ", step(), saved_at_ ? " with a checkpoint" : "", " (", reason,
                   "). Run the same command, without --overwrite, to resume."));
  return {ExitCode::stopped, reason};
}

// The model is written before the status, so that a run marked "finished" always has one.
void Trainer::finish() {
  const CheckpointSettings& checkpoint = spec_.settings.checkpoint;
  const bool keeps_checkpoint = checkpoint.keeps_final || checkpoint.is_kept_at(step());
  if (keeps_checkpoint && saved_at_ != step()) {
    save(CheckpointKind::regular);
  } else {
    require_sound();
    require_finite_weights();
  }
  if (keeps_checkpoint) checkpoints_.pin(step());
  Replicas last = replicas();
  if (!evaluation_due()) record_merge(last);
  const ModelState model = last.model();
  if (!recorder_) return;
  const uint32_t sum = folder_->write_model(spec_.model.named(model), describe_model(spec_));
  recorder_->set_attribute(model_checksum_attribute, concat(sum));
  recorder_->set_attribute("end_reason", standing_.end_reason);
  end_as("finished");
  if (const std::string warning = fleet_.server_warning(); !warning.empty()) log_.warn(warning);
  if (standing_.end_reason != "steps")
    log_.line(concat("The run has reached run.stop-at-", standing_.end_reason, "."));
  log_.line(closing_summary(recorder_->metrics(), spec_.settings.run.out));
}

}  // namespace skerry
