#include "spec/corruption.hpp"

#include <ATen/CPUGeneratorImpl.h>

#include <algorithm>
#include <cmath>
#include <regex>

#include "base/strings.hpp"
#include "base/units.hpp"
#include "skerry/device.hpp"

namespace skerry {
namespace {

// An item such as "2:scale=10".
struct Misdeed {
  std::string who;
  std::string kind;
  std::optional<double> size;
};

std::optional<Misdeed> parse_misdeed(const std::string& item) {
  static const std::map<std::string, std::optional<double>> usual_sizes{
      {"sign-flip", {}}, {"scale", 10}, {"noise", 1}, {"nan", {}}, {"labels", {}}};
  const size_t colon = item.rfind(':');
  if (colon == std::string::npos) return std::nullopt;
  const std::vector<std::string> what = split(item.substr(colon + 1), '=');
  const auto usual = what.empty() ? usual_sizes.end() : usual_sizes.find(keyword(what[0]));
  if (usual == usual_sizes.end() || what.size() > (usual->second ? 2 : 1)) return std::nullopt;
  const std::optional<double> size = what.size() == 2 ? parse_real(what[1]) : usual->second;
  const std::string who = keyword(std::regex_replace(item.substr(0, colon), std::regex(" *- *"), "-"));
  if (who.empty() || size.has_value() != usual->second.has_value()) return std::nullopt;
  if (usual->first == "noise" && size < 0) return std::nullopt;
  return Misdeed{parse_integer(who) ? concat(*parse_integer(who)) : who, usual->first, size};
}

std::string spell_misdeed(const std::string& item) {
  const auto misdeed = parse_misdeed(item);
  if (!misdeed) return item;
  return concat(misdeed->who, ":", misdeed->kind, misdeed->size ? "=" + format_real(*misdeed->size) : "");
}

// A number, a range of them, or a region.
std::vector<int> culprits(const std::string& who, const Section& section, const Network& network) {
  const std::vector<std::string> ends = split(who, '-');
  const auto first = parse_integer(ends.front());
  const auto last = ends.size() <= 2 ? parse_integer(ends.back()) : std::nullopt;
  if (!(first && last) && network.spans_regions())
    section.refuse("corrupt",
                   concat("names the region ", who, ", but a node's stages are in several; name the nodes"));
  std::vector<int> nodes;
  for (int node = 0; node < network.nodes(); ++node) {
    if (first && last ? *first <= node && node <= *last : network.name_of(network.region_of(node)) == who)
      nodes.push_back(node);
  }
  if (nodes.empty() || (first && last >= network.nodes()))
    section.refuse("corrupt", concat("names ", who, ", which is neither among the numbers 0 to ",
                                     network.nodes() - 1, " nor a region of network.regions"));
  return nodes;
}

bool has_labels(const BatchSource& batches) {
  return batches.gives_pairs() &&
         at::isIntegralType(
             batches.data().train.front()->load(std::array<int64_t, 1>{0}, Key(0)).targets.scalar_type(),
             /*includeBool=*/false);
}

}  // namespace

Corruption::Corruption(const FailureSettings& failures, const Network& network, const BatchSource& batches)
    : labels_(std::max(batches.shape().classes, batches.shape().vocab)) {
  const Section& section = failures.section;
  section.respell("corrupt", [](const std::string& list) { return spell_items(list, spell_misdeed); });
  for (const std::string& item : failures.corrupt) {
    const auto misdeed = parse_misdeed(item);
    if (!misdeed)
      section.refuse("corrupt", concat("must list items such as 2:sign-flip, 2:scale=10, 2:noise=1, 2:nan or "
                                       "0-3:labels; got '",
                                       item, "'"));
    const auto& [who, kind, size] = *misdeed;
    for (const int node : culprits(who, section, network)) {
      if (kind == "labels") mislabelled_.insert(node);
      if (kind == "noise") faults_[node].push_back({.noise = *size});
      if (kind == "scale") faults_[node].push_back({.scale = *size});
      if (kind == "sign-flip" || kind == "nan") faults_[node].push_back({.scale = kind == "nan" ? NAN : -1});
    }
  }
  if (changes_labels() && (labels_ == 0 || !has_labels(batches)))
    section.refuse(
        "corrupt",
        "has wrong labels, which needs targets from a known number of classes or tokens; use built-in "
        "data or a built-in model, or have data.factory change that node's labels");
}

Corruption::Tamper Corruption::tamper(int node, const Key& key) const {
  if (!changes_messages_of(node)) return {};
  return [faults = &faults_.at(node), key](const Tensor& change) {
    at::Generator generator = at::detail::createCPUGenerator(key.bits());
    for (const auto& [scale, noise] : *faults) {
      change.mul_(scale);
      if (noise == 0) continue;
      change.addcmul_(upload(at::randn(change.sizes(), generator), change.device()),
                      change.square().mean().sqrt_(), noise);
    }
  };
}

// The usual label flipping, which turns the order of the labels round.
Tensor Corruption::labels(int node, const Tensor& targets) const {
  if (!mislabelled_.contains(node)) return targets;
  return at::where(targets == ignored_target, targets, (labels_ - 1) - targets);
}

}  // namespace skerry
