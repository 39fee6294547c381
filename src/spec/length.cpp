#include "spec/length.hpp"

#include <algorithm>
#include <cmath>

#include "base/units.hpp"
#include "spec/run_spec.hpp"

namespace skerry {
namespace {

constexpr double most_tokens = 0x1p53;

// The lower of run.tokens and what run.tokens-per-weight comes to.
std::optional<int64_t> token_limit(const RunSpec& spec) {
  const RunSettings& run = spec.settings.run;
  if (!run.tokens_per_weight) return run.tokens;
  const double tokens = std::round(*run.tokens_per_weight * static_cast<double>(spec.model.layout().size()));
  return std::min(run.tokens.value_or(INT64_MAX),
                  static_cast<int64_t>(std::clamp(tokens, 1.0, 2 * most_tokens)));
}

// The examples that the limits on epochs and tokens leave to train on, or infinity.
double examples_left(const RunSpec& spec) {
  const RunSettings& run = spec.settings.run;
  const Totals used = spec.settings.trunk ? totals_within_steps(spec.settings.trunk->metrics()) : Totals();
  double examples = INFINITY;
  if (run.epochs) {
    const auto seen = static_cast<double>(std::min(spec.batches.first_position(), used.examples));
    examples = *run.epochs * static_cast<double>(spec.batches.examples()) - seen;
  }
  if (const auto tokens = token_limit(spec)) {
    const int64_t left = *tokens - used.tokens;
    const int64_t needed = left <= 0 ? 0 : (left - 1) / spec.batches.shape().tokens + 1;
    examples = std::min(examples, static_cast<double>(needed));
  }
  // The nudge keeps 0.1 * 30 from counting as more than 3.
  return std::max(spec.first_step > 0 ? 0.0 : 1.0, std::ceil(examples * (1 - 1e-15) - 1e-9));
}

}  // namespace

double step_limit(const RunSpec& spec) {
  return spec.settings.run.steps ? static_cast<double>(*spec.settings.run.steps) : INFINITY;
}

double last_step_at_full_batches(double examples, const RunSpec& spec) {
  return std::min(step_limit(spec), static_cast<double>(spec.first_step) +
                                        std::ceil(examples / static_cast<double>(spec.examples_per_step())));
}

int64_t count_steps(const RunSpec& spec) {
  const RunSettings& run = spec.settings.run;
  const auto tokens_per_step = static_cast<double>(spec.tokens_per_step());
  if (run.rounds && !spec.settings.cohort)
    run.section.refuse("rounds", "counts the rounds of a federated strategy; use run.steps or run.tokens");
  if (const double spent_s = spec.settings.trunk ? Position(spec.settings.trunk->metrics()).simulated_s : 0;
      run.stop_at_time_s > 0 && spent_s >= run.stop_at_time_s)
    run.section.refuse("stop-at-time", concat("includes the trunk's ", format_seconds(spent_s),
                                              ", so it must be above that"));
  if (!run.has_length()) {
    if (run.stop_at_time_s == 0)
      throw InputError("the run has no end; set run.steps, run.epochs, run.tokens",
                       spec.settings.cohort ? ", run.rounds" : "", " or run.stop-at-time");
    spec.settings.schedule.require_no_length();
    return static_cast<int64_t>(std::min(1e12, most_tokens / tokens_per_step));
  }
  // The stages name the protocol, but they are built for a length, so a first guess at it must serve.
  const double examples = examples_left(spec);
  const double guess = last_step_at_full_batches(examples, spec);
  const StrategySpec trial = spec.rehearse_stages(
      std::max(spec.first_step + 1, guess * tokens_per_step > most_tokens ? 0 : static_cast<int64_t>(guess)));
  const std::unique_ptr<const Protocol> protocol = Protocol::of(spec, trial);
  const double steps = protocol->last_step(examples);
  const char* tokens_key = run.tokens_per_weight ? "run.tokens-per-weight" : "run.tokens";
  if (steps * tokens_per_step > most_tokens)
    throw InputError("the run would take over 9e15 tokens; lower run.steps, run.epochs or ", tokens_key);
  if (steps <= static_cast<double>(spec.first_step)) {
    throw InputError("the run would end by step ", spec.first_step,
                     ", where it branches; raise run.steps, run.epochs or ", tokens_key,
                     run.rounds ? ", or run.rounds" : "",
                     ", which include the trunk's, or branch from an earlier step with RUN@STEP");
  }
  // A length that differs from seed to seed must not make their configs differ.
  if (protocol->traits().has_even_steps) run.section.resolve("steps", static_cast<int64_t>(steps));
  return static_cast<int64_t>(steps);
}

}  // namespace skerry
