#include "sweep/study_file.hpp"

#include <algorithm>
#include <set>

#include "base/files.hpp"
#include "base/options.hpp"
#include "base/strings.hpp"
#include "spec/settings.hpp"

namespace skerry {
namespace {

constexpr std::string_view grid_prefix = "grid.";
constexpr const char* base_key = "study.base";

// What one source says: the study, one of its arms, or the command line.
struct Source {
  std::string name;
  Config options{};
  Config base{};
  std::vector<Axis> grid{};
  Config from{};
};

template <class... Parts>
[[noreturn]] void refuse_axis(const std::string& key, const Setting& written, const Parts&... complaint) {
  throw InputError(place_prefix(&written), "the grid's ", key, " ", complaint...);
}

// An axis with no values for each option that a line of the grid names.
std::vector<Axis> parse_axis_keys(const std::string& keys, const Setting& written) {
  std::vector<Axis> axes;
  for (std::string key : split(keys, ',')) {
    if (key.starts_with(grid_prefix)) key.erase(0, grid_prefix.size());
    if (key.empty()) refuse_axis(keys, written, "has a comma with no option beside it; remove that");
    if (key == "seed" || key == "seeds") refuse_axis(key, written, "is no option; write run.seed = 1, 2, 3");
    if (key.find('.') == std::string::npos)
      refuse_axis(key, written, "needs its section, as in diloco.every");
    if (key == "run.out") refuse_axis(key, written, "cannot vary; each run gets a folder under it");
    axes.push_back({key, {}, keys});
  }
  if (axes.empty()) refuse_axis(keys, written, "needs the name of an option, as in diloco.every");
  return axes;
}

// As "000" is of "1,000".
bool is_rest_of_a_number(const std::string& text, const std::string& line) {
  return text.size() > 1 && text[0] == '0' && text[1] >= '0' && text[1] <= '9' &&
         line.find("," + text) != std::string::npos;
}

// "KEY = VALUE, VALUE", or for options that vary together "KEY, KEY = VALUE, VALUE | VALUE, VALUE".
std::vector<Axis> parse_axes(const std::string& keys, const Setting& written) {
  const auto refuse = [&](const auto&... complaint) { refuse_axis(keys, written, complaint...); };
  std::vector<Axis> axes = parse_axis_keys(keys, written);
  const bool is_joint = axes.size() > 1;
  if (written.text.find(';') != std::string::npos)
    refuse("holds a ';'; put commas between the values", is_joint ? ", and '|' between their sets" : "");

  // Each value is a copy of this, which must not hold the whole line.
  Setting value = written;
  value.text.clear();
  value.comment.clear();
  value.is_varied = true;
  std::set<std::vector<std::string>> seen;
  for (const std::string& point :
       split(written.text, is_joint || written.text.find('|') != std::string::npos ? '|' : ',')) {
    if (point.empty()) continue;
    const std::vector<std::string> texts = is_joint ? split(point, ',') : std::vector{point};
    if (texts.size() != axes.size() || std::ranges::any_of(texts, &std::string::empty))
      refuse("needs ", axes.size(), " values with commas between them, and then a '|' before the next ",
             axes.size(), "; got '", point, "'");
    if (!seen.insert(texts).second)
      refuse("lists ", point, " twice; ",
             is_joint ? "remove one" : "if a value is itself a list, put '|' between the values");
    for (size_t i = 0; i < axes.size(); ++i) {
      const std::string& text = texts[i];
      if (is_rest_of_a_number(text, written.text))
        refuse("would take the value ", text, "; use '.' for decimals and no thousands separator");
      axes[i].values.emplace_back(value).text = text;
    }
  }
  if (seen.empty()) refuse("has no values; list some, or remove it");
  return axes;
}

void add(Source& source, const std::string& key, const Setting& setting) {
  if (key.starts_with(grid_prefix)) {
    for (Axis& axis : parse_axes(key.substr(grid_prefix.size()), setting)) {
      if (std::ranges::find(source.grid, axis.key, &Axis::key) != source.grid.end())
        throw InputError(place_prefix(&setting), "the grid has ", axis.key, " twice; keep one of the two");
      source.grid.push_back(std::move(axis));
    }
  } else if (key.starts_with("study.") && key != base_key) {
    throw InputError(place_prefix(&setting), "[study] takes only base, got ", key.substr(key.find('.') + 1),
                     "; the folder is run.out, and seeds are run.seed = 1, 2, 3 under [grid]");
  } else if (key == "run.seed" && setting.text.find(',') != std::string::npos) {
    throw InputError(place_prefix(&setting),
                     "run.seed takes one seed; for several, put it under [grid], or use --grid.run.seed");
  } else {
    set_once(key == base_key ? source.base : source.options, key, setting);
  }
}

// The name in [arm NAME], or nothing for another section.
std::optional<std::string> arm_name(const IniSection& section) {
  const std::string& heading = section.heading;
  const size_t gap = std::min(heading.find_first_of(" \t.:"), heading.size());
  if (keyword(heading.substr(0, gap)) != "arm") return std::nullopt;
  std::string name(trim(heading.substr(std::min(gap + 1, heading.size()))));
  if (name.empty() || name[0] == '.' || name.find_first_of("/,") != std::string::npos) {
    throw InputError(section.place,
                     ": an arm needs a name for its folder, as in [arm diloco], with no '/', ',' or "
                     "leading '.'; got [",
                     heading, "]");
  }
  return name;
}

Source read_arm(const IniSection& section, const std::string& name) {
  Source arm{name};
  for (const auto& [key, setting] : section.entries) {
    if (key == "from") {
      set_once(arm.from, key, setting);
      continue;
    }
    if (key != "base" && key.find('.') == std::string::npos)
      throw InputError(setting.place, ": in an arm, '", key, "' needs its section, as in diloco.every");
    if (key == "run.out")
      throw InputError(setting.place, ": an arm cannot set run.out; its runs get folders under the study's");
    add(arm, key == "base" ? base_key : key, setting);
  }
  return arm;
}

// The study's own part comes first, and then its arms.
std::vector<Source> read_sources(const fs::path& path, const ReadFile& read) {
  std::vector<Source> sources(1);
  for (const IniSection& section : parse_ini_sections(read(path), path)) {
    if (const auto name = arm_name(section)) {
      const auto is_namesake = [&](const Source& other) { return keyword(other.name) == keyword(*name); };
      if (std::ranges::any_of(sources, is_namesake))
        throw InputError(section.place, ": there is already an arm named ", *name, "; rename one");
      sources.push_back(read_arm(section, *name));
      continue;
    }
    for (const auto& [key, setting] : section.entries) {
      const bool is_axis = keyword(section.heading) == "grid";
      add(sources.front(), is_axis ? concat(grid_prefix, key) : full_key(section, key, setting), setting);
    }
  }
  return sources;
}

Config read_base(const Setting& base, const ReadFile& read) {
  if (base.text.empty()) return {};
  const fs::path path = base.folder / expand_home(base.text);
  if (std::error_code unreadable; !fs::exists(path, unreadable)) {
    throw InputError(place_prefix(&base), "the base config ", path, " does not exist",
                     base.place.empty() ? "" : "; a path in a study starts from the study's folder");
  }
  return parse_ini(read(path), path);
}

Arm combine(const Source& study, const Source& own, const Source& command_line, const ReadFile& read) {
  const auto sources = {&study, &own, &command_line};
  Config base;
  for (const Source* source : sources) overlay(base, source->base);
  Arm arm{own.name, base.empty() ? Config() : read_base(base.at(base_key), read), {}};
  if (!own.from.empty()) arm.from = own.from.begin()->second;
  for (auto& [key, setting] : arm.config) setting.is_shared = true;
  for (const Source* source : sources) {
    // A source's options and axes rank alike, so that a preset does not replace the layers beside it.
    Config all = source->options;
    for (const Axis& axis : source->grid) all[axis.key] = axis.values.front();
    for (auto& [key, setting] : all) setting.is_shared = source != &own;
    overlay(arm.config, all);
    std::erase_if(arm.grid, [&](const Axis& axis) { return source->options.contains(axis.key); });
    for (Axis axis : source->grid) {
      for (Setting& value : axis.values) {
        value.layer = arm.config.at(axis.key).layer;
        value.is_shared = source != &own;
      }
      const auto earlier = std::ranges::find(arm.grid, axis.key, &Axis::key);
      (earlier == arm.grid.end() ? arm.grid.emplace_back() : *earlier) = std::move(axis);
    }
  }
  if (arm.from) arm.config.erase("run.from");
  return arm;
}

}  // namespace

bool is_study(const std::string& text, const fs::path& path) {
  return std::ranges::any_of(parse_ini_sections(text, path), [](const IniSection& section) {
    return keyword(section.heading) == "study" || keyword(section.heading) == "grid" || arm_name(section);
  });
}

StudyFile::StudyFile(const fs::path& path, const Config& command_line, const ReadFile& read) {
  std::vector<Source> sources = read_sources(path, read);
  if (sources.size() == 1) sources.emplace_back();
  Source flags;
  for (const auto& [key, setting] : command_line) add(flags, key, setting);

  Config shared{{"run.out", {"runs/" + path.stem().string()}}};
  overlay(shared, sources.front().options);
  overlay(shared, flags.options);
  Options options(shared);
  out = read_out(options);

  for (size_t i = 1; i < sources.size(); ++i) {
    arms.push_back(combine(sources.front(), sources[i], flags, read));
    for (const auto& [key, setting] : sources[i].options) {
      if (flags.options.contains(key) && flags.options.at(key).text != setting.text)
        warnings.push_back(concat("the command line overrides ", key, " of the arm ", sources[i].name));
    }
  }
}

}  // namespace skerry
