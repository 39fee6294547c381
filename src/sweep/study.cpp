#include "sweep/study.hpp"

#include <algorithm>
#include <functional>
#include <set>

#include "base/files.hpp"
#include "base/strings.hpp"
#include "skerry/stage.hpp"
#include "spec/catalogue.hpp"
#include "spec/settings.hpp"
#include "spec/trunk.hpp"
#include "sweep/trunks.hpp"

namespace skerry {
namespace {

constexpr double most_runs = 1e5;
constexpr size_t longest_value = 40;
constexpr size_t longest_name = 255;  // of a file

// Such as "100Mbit-s". Of a long value, the end says the most.
std::string value_in_name(std::string text) {
  if (text.size() > longest_value) {
    size_t start = text.size() - longest_value / 2;
    while ((static_cast<unsigned char>(text[start]) & 0xC0U) == 0x80U) --start;  // keeps a character whole
    text = concat(std::hex, checksum(text), "-", text.substr(start));
  }
  std::erase(text, ' ');
  std::ranges::replace(text, '/', '-');
  std::ranges::replace(text, ',', '+');
  return text;
}

// The place of each axis's value.
using Point = std::vector<size_t>;

// The numbers of axes that take their values in step. Most groups have one.
using AxisGroup = std::vector<size_t>;

std::vector<AxisGroup> groups_of(const std::vector<Axis>& grid) {
  std::vector<AxisGroup> groups;
  for (size_t i = 0; i < grid.size(); ++i) {
    const auto own = std::ranges::find(groups, grid[i].group,
                                       [&](const AxisGroup& group) { return grid[group[0]].group; });
    (own == groups.end() ? groups.emplace_back() : *own).push_back(i);
  }
  return groups;
}

void for_each_point(const std::vector<Axis>& grid, const std::function<void(const Point&)>& visit) {
  const std::vector<AxisGroup> groups = groups_of(grid);
  const auto length = [&](const AxisGroup& group) { return grid[group[0]].values.size(); };
  double count = 1;
  for (const AxisGroup& group : groups) count *= static_cast<double>(length(group));
  if (count > most_runs) throw InputError("the grid has ", count, " points; keep it to ", most_runs);
  Point point(grid.size());
  for (size_t number = 0; number < static_cast<size_t>(count); ++number) {
    for (size_t i = groups.size(), rest = number; i-- > 0; rest /= length(groups[i])) {
      for (const size_t axis : groups[i]) point[axis] = rest % length(groups[i]);
    }
    visit(point);
  }
}

Config config_at(const Arm& arm, const Point& point) {
  Config config = arm.config;
  for (size_t i = 0; i < point.size(); ++i) config[arm.grid[i].key] = arm.grid[i].values[point[i]];
  return config;
}

void require_own_folders(const Axis& axis) {
  std::map<std::string, std::string> text_of;
  for (const Setting& value : axis.values) {
    const auto earlier = text_of.try_emplace(value_in_name(value.text), value.text).first;
    if (earlier->second != value.text) {
      throw InputError(place_prefix(&value), "two points of the grid would share the folder ", axis.key, "=",
                       earlier->first, "; make arms of them");
    }
  }
}

// Finds the points that differ from an earlier one only in axes that do not apply to them.
class RepeatedPoints {
 public:
  explicit RepeatedPoints(const std::vector<Axis>& grid) : grid_(&grid), groups_(groups_of(grid)) {}

  bool has(const Point& point, const std::vector<bool>& applying) {
    return std::ranges::any_of(groups_, [&](const AxisGroup& group) {
      AxisGroup used = group;
      std::erase_if(used, [&](size_t axis) { return !applying[axis]; });
      return used.empty() ? point[group[0]] > 0 : !first_mentions(used)[point[group[0]]];
    });
  }

 private:
  // For each place along these axes, whether it is the first with its values.
  const std::vector<bool>& first_mentions(const AxisGroup& axes) {
    const auto [entry, is_new] = known_.try_emplace(axes);
    std::set<std::vector<std::string>> seen;
    for (size_t place = 0; is_new && place < (*grid_)[axes[0]].values.size(); ++place) {
      std::vector<std::string> texts;
      for (const size_t axis : axes) texts.push_back((*grid_)[axis].values[place].text);
      entry->second.push_back(seen.insert(std::move(texts)).second);
    }
    return entry->second;
  }

  const std::vector<Axis>* grid_;
  std::vector<AxisGroup> groups_;
  std::map<AxisGroup, std::vector<bool>> known_;
};

// Also checks the options that need no data.
std::vector<std::string> stages_of(const Config& config) {
  Options options(config);
  return Settings(options).stage_names;
}

bool applies(const Axis& axis, const std::vector<std::string>& stage_names) {
  const std::string section = axis.key.substr(0, axis.key.find('.'));
  return !stages().contains(section) || std::ranges::find(stage_names, section) != stage_names.end();
}

StudyRun run_at(const Arm& arm, const Point& point, const std::vector<bool>& applying, const fs::path& out) {
  Config config = config_at(arm, point);
  stages_of(config);
  std::vector<std::string> parts;
  if (!arm.name.empty()) parts.push_back(arm.name);
  for (size_t i = 0; i < point.size(); ++i) {
    const Axis& axis = arm.grid[i];
    if (applying[i]) {
      parts.push_back(concat(axis.key, "=", value_in_name(axis.values[point[i]].text)));
    } else {
      config.erase(axis.key);
    }
  }
  const std::string name = parts.empty() ? "run" : join(parts, ",");
  if (name.size() > longest_name)
    throw InputError("the folder name ", name, " is too long; move some of the grid into arms");
  config["run.out"] = {(out / name).string()};
  return {name, out / name, std::move(config), arm.name};
}

// Only a point's strategy and optimizer decide which axes apply to it.
class ApplyingAxes {
 public:
  explicit ApplyingAxes(const Arm& arm) : arm_(&arm) {}

  const std::vector<bool>& at(const Point& point) {
    Point deciding = point;
    for (size_t i = 0; i < point.size(); ++i) {
      const std::string& key = arm_->grid[i].key;
      if (!key.starts_with("strategy.") && key != "optim.kind") deciding[i] = 0;
    }
    const auto [entry, is_new] = known_.try_emplace(deciding);
    if (is_new) {
      const std::vector<std::string> stage_names = stages_of(config_at(*arm_, point));
      for (const Axis& axis : arm_->grid) entry->second.push_back(applies(axis, stage_names));
    }
    return entry->second;
  }

 private:
  const Arm* arm_;
  std::map<Point, std::vector<bool>> known_;
};

// A trunk keeps the checkpoints that any of its branches need.
bool takes_part_in_branching(const Arm& arm, const StudyFile& study) {
  return arm.from || std::ranges::any_of(study.arms, [&](const Arm& other) {
           return other.from && keyword(split_at_step(other.from->text).first) == keyword(arm.name);
         });
}

struct Expansion {
  std::optional<size_t> only;
  std::vector<StudyRun> runs{};
  std::set<std::string> varied{};  // keys

  void add(const Arm& arm, const StudyFile& study) {
    const bool wants_all = !only || takes_part_in_branching(arm, study);
    std::ranges::for_each(arm.grid, require_own_folders);
    RepeatedPoints repeated(arm.grid);
    ApplyingAxes axes(arm);
    for_each_point(arm.grid, [&](const Point& point) {
      const std::vector<bool>& applying = axes.at(point);
      if (repeated.has(point, applying)) return;
      for (size_t i = 0; i < point.size(); ++i) {
        if (applying[i]) varied.insert(arm.grid[i].key);
      }
      runs.push_back(wants_all || runs.size() == only ? run_at(arm, point, applying, study.out) : StudyRun{});
    });
  }
};

}  // namespace

std::vector<StudyRun> expand(const StudyFile& study, std::optional<size_t> only) {
  Expansion expansion{only};
  for (const Arm& arm : study.arms) {
    checked_options(arm.config);
    expansion.add(arm, study);
  }
  for (const Arm& arm : study.arms) {
    for (const Axis& axis : arm.grid) {
      if (expansion.varied.contains(axis.key)) continue;
      throw InputError(place_prefix(&axis.values.front()), "the grid varies ", axis.key,
                       ", but no run has that stage; set strategy.kind, or remove it");
    }
  }
  link_trunks(study, expansion.runs);
  return std::move(expansion.runs);
}

}  // namespace skerry
