#include "spec/server_options.hpp"

#include <algorithm>

#include "base/units.hpp"

namespace skerry {
namespace {

int64_t read_period(const Section& options, const AsyncRounds& defaults) {
  return options.integer("every", defaults.every, "updates from one sync of a fragment to its next",
                         Range::between(1, 1e6));
}

}  // namespace

ProtocolKind read_protocol(const Section& options, const AsyncRounds& defaults,
                           const std::optional<CohortSettings>& cohort) {
  if (defaults.protocol == ProtocolKind::pairs) return defaults.protocol;
  const std::vector<std::string> names{"arrivals", "lockstep", "cohort",
                                       "quorum"};  // in the order of ProtocolKind
  const std::string name = options.choice("protocol", names.at(static_cast<size_t>(defaults.protocol)), names,
                                          "how the nodes take turns with the server");
  if (name == "cohort" && !cohort)
    options.refuse("protocol",
                   "must be set in the config to be cohort, since the data is cut for clients "
                   "before any stage is made; set it there");
  return static_cast<ProtocolKind>(std::ranges::find(names, name) - names.begin());
}

std::vector<Selection> read_fragments(const Section& options, const AsyncRounds& defaults,
                                      const Layout& layout) {
  std::vector<Slot> slots = layout.slots();
  const int64_t most = std::min<int64_t>(std::ssize(slots), read_period(options, defaults));
  const int64_t count = options.resolve(
      "fragments",
      options
          .integer_or("fragments", "auto",
                      concat("parts of the model that sync in turn; auto is ", defaults.fragments,
                             ", or fewer if the model or the period needs that"),
                      Range::at_least(1))
          .value_or(std::min(defaults.fragments, most)));
  if (count > most)
    options.refuse("fragments", concat("must be at most the model's ", slots.size(), " tensors, and at most ",
                                       options.key("every"), "; lower it to ", most));
  std::ranges::stable_sort(slots, std::greater{}, &Slot::size);
  std::vector<int64_t> sizes(count);
  std::map<std::string, int64_t> fragment_of;
  for (const Slot& slot : slots) {
    const auto lightest = std::ranges::min_element(sizes);
    *lightest += slot.size;
    fragment_of[slot.name] = lightest - sizes.begin();
  }
  std::vector<Selection> fragments;
  fragments.reserve(count);
  for (int64_t number = 0; number < count; ++number)
    fragments.emplace_back(layout, [&](const Slot& slot) { return fragment_of.at(slot.name) == number; });
  return fragments;
}

Pace read_quorum(const Section& options, const AsyncRounds& defaults, int nodes,
                 const std::vector<ServerChannel>& channels) {
  Quorum quorum{.size = static_cast<int>(options.integer(
                    "quorum", 1, "nodes that must report before a fragment syncs", Range::between(1, nodes))),
                .period = read_period(options, defaults)};
  const std::string grace = options.text(
      "grace", "auto", "how long the server then waits for more; auto is one step of the fastest node");
  if (grace != "auto") {
    quorum.grace_s = grace == "0" ? 0 : parse_seconds(grace);
    if (!quorum.grace_s || *quorum.grace_s < 0)
      options.refuse("grace",
                     concat("must be auto, or a time with its unit, such as 500ms; got '", grace, "'"));
    options.respell("grace", spell_interval);
  }
  options.used_only_if({"grace"}, {quorum.size < nodes, options.key("quorum"), "is below run.nodes"});
  Pace pace;
  for (const ServerChannel& channel : channels) {
    quorum.fragments.push_back({channel.upload_bytes(), channel.download_bytes()});
    pace.upload_bytes += channel.upload_bytes();
    pace.download_bytes += channel.download_bytes();
  }
  pace.quorum = quorum;
  return pace;
}

Pace read_pairing(const Section& options, const AsyncRounds& defaults, int nodes,
                  const ServerChannel& channel, const Key& key) {
  for (int node = 0; node < std::ssize(defaults.neighbours); ++node) {
    const auto is_other = [&](int other) { return other >= 0 && other < nodes && other != node; };
    if (std::ssize(defaults.neighbours) != nodes || !std::ranges::all_of(defaults.neighbours[node], is_other))
      throw InputError("the neighbours must be a list for each of the ", nodes, " nodes, of other nodes");
  }
  return {
      .every = options.integer("every", defaults.every, "updates in a node's round", Range::between(1, 1e6)),
      .upload_bytes = channel.upload_bytes(),
      .download_bytes = channel.download_bytes(),
      .pairing = Pairing{defaults.neighbours, key}};
}

Pace read_pace(const Section& options, const AsyncRounds& defaults, ProtocolKind protocol,
               const std::optional<CohortSettings>& cohort, const ServerChannel& channel, bool has_clients) {
  Pace pace{.upload_bytes = channel.upload_bytes(), .download_bytes = channel.download_bytes()};
  if (protocol == ProtocolKind::cohort) {
    if (!cohort->epochs)
      pace.every =
          options.integer("every", defaults.every, "a client's updates in a round", Range::between(1, 1e9));
    return pace;
  }
  pace.every = options.integer("every", defaults.every, "updates in a node's round", Range::between(1, 1e6));
  pace.grace_s = options.seconds("grace", "0s", "how long the server waits with its reply");
  pace.is_dynamic =
      options.flag("dynamic", defaults.is_dynamic, "slower nodes make fewer updates, in about the same time");
  pace.rounds_up = options.choice("dynamic-rounding", defaults.rounds_up ? "up" : "down", {"down", "up"},
                                  "how a slower node's number of updates is rounded") == "up";
  options.used_only_if({"dynamic-rounding"}, {pace.is_dynamic, options.key("dynamic"), "is true"});
  pace.counts_batches_by_client =
      has_clients && options.choice("client-batches", "own", {"own", "seat"},
                                    "own takes a sampled client through its data in order; seat numbers its "
                                    "batches by its seat's updates, which repeats some") == "own";
  return pace;
}

}  // namespace skerry
