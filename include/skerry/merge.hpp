#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "skerry/group.hpp"
#include "skerry/registry.hpp"
#include "skerry/setup.hpp"

namespace skerry {

/// What a merge rule is given. It must leave the tensors as they are.
struct Changes {
  Tensor rows;     ///< for each sender, the weights that it started from less its final ones; all are finite
  Tensor weights;  ///< each row's share in a plain mean; they add up to 1
  int64_t bad;     ///< the most rows that may be bad
  Tensor last;     ///< the result of the merge before, if the rule has asked for it
};

struct Merged {
  Tensor values;
  Tensor counted{};  ///< how much each row counted, if the rule can say; a plain mean would give the weights
};

/// Makes one outer gradient from the senders' changes. It keeps nothing between calls.
class MergeRule {
 public:
  struct Needs {
    bool rows = true;    ///< false for a rule that needs only their mean, which it gets as the one row
    bool last = false;   ///< see Changes::last
    bool bad = true;     ///< whether it reads Changes::bad
    bool dense = false;  ///< it compares the senders' values one by one, and sparse ones are mostly zeros
  };

  virtual ~MergeRule() = default;

  virtual Merged merge(const Changes& changes) const = 0;
  virtual Needs needs() const { return {}; }

  /// A run that can never have so many senders is refused. A sync that has too few takes their median.
  virtual int64_t least_rows(int64_t /*bad*/) const { return 1; }
};

/// Is given the section of the stage that uses the rule, and the layout of a row.
using MergeRuleFactory = std::function<std::unique_ptr<MergeRule>(const Section&, const Layout&)>;
Registry<MergeRuleFactory>& merge_rules();

/// Define one at namespace scope to make T, constructed from a Section and a Layout, a value of diloco.merge.
template <class T>
struct RegisterMergeRule {
  RegisterMergeRule(const std::string& name, const std::string& summary) {
    merge_rules().add(name, summary, [](const Section& options, const Layout& layout) {
      return std::make_unique<T>(options, layout);
    });
  }
};

/// The options `merge` and `merge-bad`.
struct MergeChoice {
  explicit MergeChoice(const Setup& setup, const std::string& fallback = "mean");

  /// The messages then cannot be added up on their way, and are billed as a gather.
  bool needs_rows() const { return rule && rule->needs().rows; }
  int64_t least_rows() const { return rule ? rule->least_rows(bad) : 1; }

  /// These throw InputError unless the rule suits sparse messages, or that many senders. `senders` names the
  /// option that would raise their number.
  void allow_sparse(const Section& options) const;
  void allow_senders(const Section& options, int64_t count, const std::string& senders) const;

  std::string name;
  std::shared_ptr<const MergeRule> rule;  ///< null for the mean
  int64_t bad;
};

/// Applies the chosen rule, and records how much each node counted in the series `counted`. A change that is
/// not finite is left out first, and counts as one of the bad ones.
class Merger {
 public:
  /// `scope` is Scope::master in a server, and Scope::replicated where the nodes merge.
  Merger(Setup& setup, MergeChoice choice, Scope scope = Scope::replicated);

  /// For a stage whose nodes all merge together. It reads the options.
  explicit Merger(Setup& setup);

  const MergeChoice& choice() const { return choice_; }

  /// Takes the place of Group::mean() for a flat change. `weights` may replace the members' own.
  void merge(const Group& group, const Tensor& change, const Billing& billing,
             std::vector<double> weights = {}) const;

  /// For rows that are already at hand, from these nodes. `self` is the node that merges, unless a server
  /// does.
  Tensor merge(const Tensor& rows, const std::vector<int>& senders, const std::vector<double>& weights,
               std::optional<int> self = {}) const;

  /// For a node that has got the result from another.
  void remember(const Tensor& merged) const;

 private:
  Merged apply_rule(const Tensor& rows, const std::vector<double>& weights) const;

  MergeChoice choice_;
  int nodes_;
  Tensor last_;
  std::optional<Series> counted_;
};

/// In each column, the mean without the `trimmed` least and greatest values.
Merged trimmed_mean(const Tensor& rows, int64_t trimmed);

/// For an even number of rows, the mean of the middle two.
inline Merged column_medians(const Tensor& rows) { return trimmed_mean(rows, (rows.size(0) - 1) / 2); }

}  // namespace skerry
