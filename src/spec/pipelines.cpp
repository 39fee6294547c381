#include "spec/pipelines.hpp"

#include <algorithm>
#include <set>

#include "spec/flops.hpp"

namespace skerry {
namespace {

const PipelineSettings& pipeline_of(const RunSpec& spec) { return spec.settings.network.pipeline; }

[[noreturn]] void refuse_stages(const RunSpec& spec, const std::string& reason) {
  pipeline_of(spec).section.refuse("stages", concat("is ", pipeline_of(spec).stages, ", but ", reason));
}

void refuse_server(const RunSpec& spec) {
  refuse_stages(
      spec,
      "the stages of a pipeline sync with those of the other nodes in lockstep, and here the nodes talk only "
      "to a server or go at their own pace; use a strategy such as diloco, or leave it out");
}

// A weight outside the blocks is used by the block that follows it in the layout, or else after them all.
void add_usual_uses(const Layout& layout, BlockOutline& outline) {
  const auto blocks = static_cast<int>(outline.values.size());
  int next = blocks;
  for (auto slot = static_cast<int>(layout.slots().size()) - 1; slot >= 0; --slot) {
    const int block = layout.slots()[slot].block;
    if (block != Slot::no_block) next = std::min(block, blocks);
    outline.uses.try_emplace(slot, next, next);
  }
}

std::vector<HeldWeights> held_weights(const RunSpec& spec,
                                      const std::function<bool(const Slot&)>& is_chosen) {
  std::map<std::pair<int, int>, double> counts;
  const std::vector<Slot>& slots = spec.model.layout().slots();
  for (int slot = 0; slot < std::ssize(slots); ++slot) {
    if (is_chosen(slots[slot])) counts[spec.outline.uses.at(slot)] += static_cast<double>(slots[slot].size);
  }
  std::vector<HeldWeights> all;
  all.reserve(counts.size());
  for (const auto& [segments, count] : counts) all.push_back({segments.first, segments.second, count});
  return all;
}

ModelChain uncoded_chain(const RunSpec& spec) {
  if (spec.outline.values.empty()) return {};
  return {spec.outline.flops, spec.outline.values,
          held_weights(spec, [](const Slot& /*slot*/) { return true; })};
}

Cuts::Subspace subspace_for(const RunSpec& spec, int first_cut, const Cuts* of_weights) {
  const CutSettings& settings = spec.settings.cuts;
  const DataShape& shape = spec.batches.shape();
  if (shape.vocab == 0 || spec.example_tokens() == 0)
    settings.section.refuse("codec",
                            "is subspace, which sends token ids, and the data has none; use another codec");
  const int64_t width = spec.outline.values[first_cut] / shape.tokens;
  const int64_t rank =
      settings.section.resolve("rank", settings.rank.value_or(std::max<int64_t>(1, width / 8)));
  if (rank > width)
    settings.section.refuse("rank", concat("must be at most the model's width, ", width, ", got ", rank));
  return {rank, shape.vocab, of_weights != nullptr ? of_weights->seed() : spec.key("subspace").bits()};
}

}  // namespace

std::vector<int64_t> node_batches_of(const RunSpec& spec) {
  std::vector<int64_t> batches(pipeline_of(spec).stages > 1 ? spec.nodes : 0);
  for (int node = 0; node < std::ssize(batches); ++node) batches[node] = spec.batches.batch(node);
  return batches;
}

BlockOutline outline_of(const RunSpec& spec) {
  const bool is_cut = pipeline_of(spec).stages > 1;
  const bool is_module = spec.model.module() != nullptr;
  if (!is_cut && is_module) return {};
  if (is_cut && spec.has_clients()) refuse_server(spec);
  if (is_cut && !has_even_examples(spec.batches.data()))
    refuse_stages(
        spec, "the examples differ in size, and a pipeline's messages have one; pad them all to one length");
  const int64_t few = std::min<int64_t>(2, spec.batches.largest_batch());
  BlockOutline outline = spec.model.model().outline(is_module ? spec.batches.load(0, 1, few) : Batch());
  if (is_cut && outline.values.empty()) {
    refuse_stages(spec, concat("the model has no blocks to cut between; ",
                               is_module ? "put its layers in a ModuleList or a Sequential"
                               : spec.settings.network.parameters
                                   ? "describe it under [model], in place of plan.parameters"
                                   : "use a gpt or a llama"));
  }
  if (outline.values.empty()) return {};
  if (outline.flops.size() != outline.values.size() + 1)
    throw RunError("a model's outline must have the FLOPs of each block, and then of what follows them");
  add_usual_uses(spec.model.layout(), outline);
  return outline;
}

// Weights that were trained through a subspace make sense only with it.
std::unique_ptr<const Cuts> cuts_of(const RunSpec& spec) {
  const CutSettings& settings = spec.settings.cuts;
  std::unique_ptr<const Cuts> of_weights = Cuts::of_weights(spec.settings.model.init.saved().metadata);
  if (!settings.codec && !settings.has_subspace) return of_weights;
  const Pipeline pipeline(pipeline_of(spec), uncoded_chain(spec), node_batches_of(spec));
  const std::vector<int> blocks(pipeline.last_blocks().begin(), pipeline.last_blocks().end() - 1);
  auto own = settings.codec ? std::make_unique<Cuts>(blocks, pipeline.micro_batches(), settings.codec)
                            : std::make_unique<Cuts>(blocks, pipeline.micro_batches(),
                                                     subspace_for(spec, blocks.front(), of_weights.get()));
  if (of_weights && own->subspace() != of_weights->subspace()) {
    settings.section.refuse(
        "codec",
        "does not give the subspace that the starting weights were trained through; use their run's "
        "pipeline.stages, pipeline.codec and pipeline.rank");
  }
  const int64_t examples = spec.batches.largest_batch() / pipeline.micro_batches();
  if (spec.settings.data.micro_batch.value_or(examples) != examples) {
    spec.settings.data.section.refuse("micro-batch", concat("must be the pipeline's, ", examples,
                                                            ", since its codec acts on those; leave it out"));
  }
  return own;
}

ModelChain chain_of(const RunSpec& spec) {
  ModelChain chain = uncoded_chain(spec);
  if (!spec.settings.cuts.codec && !spec.settings.cuts.has_subspace) return chain;
  const Pipeline pipeline(pipeline_of(spec), chain, node_batches_of(spec));
  for (int node = 0; node < spec.nodes; ++node) {
    const int64_t tokens = spec.batches.batch(node) / pipeline.micro_batches() * spec.batches.shape().tokens;
    for (int cut = 0; cut + 1 < pipeline.stages(); ++cut)
      chain.coded_bytes.push_back(spec.cuts->bytes(pipeline.message_values(node, cut), tokens));
  }
  return chain;
}

std::vector<std::vector<Fragment>> fragments_of(const RunSpec& spec, const StrategySpec& strategy) {
  std::vector<std::vector<Fragment>> fragments(strategy.stages.size());
  for (size_t stage = 0; stage < fragments.size() && spec.chain.blocks() > 0; ++stage) {
    for (const Forecast& sync : strategy.stages[stage].syncs) {
      const std::set<std::string> names(sync.weights.begin(), sync.weights.end());
      if (names.empty()) continue;
      fragments[stage].push_back(
          {sync.at.every(), sync.at.offset(),
           held_weights(spec, [&](const Slot& slot) { return names.contains(slot.name); })});
    }
  }
  return fragments;
}

void require_pipeline_fit(const RunSpec& spec) {
  if (spec.network.pipeline() == nullptr) return;
  if (spec.strategy.protocol() != ProtocolKind::lockstep) refuse_server(spec);
  const FailureSettings& failures = spec.settings.failures;
  if (spec.network.spans_regions() && failures.section.is_set("region-rate")) {
    failures.section.refuse(
        "region-rate",
        "has each node fail with one region, but a node's stages are in several; use failures.rate");
  }
}

void fix_cuts(Options& options) {
  for (const char* key : {"pipeline.stages", "pipeline.micro-batches"})
    options.set_effect(key, Effect::training);
}

}  // namespace skerry
