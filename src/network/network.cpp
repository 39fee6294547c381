#include "network/network.hpp"

#include <algorithm>
#include <cmath>

#include "base/files.hpp"
#include "base/strings.hpp"
#include "base/unicode.hpp"
#include "base/units.hpp"

namespace skerry {
namespace {

// About what one A100 sustains in bf16.
constexpr double assumed_flops_per_s = 1e14;

std::string format_rate(double bits_per_s) {
  const bool giga = bits_per_s >= 1e9;
  return spell_quantity(bits_per_s / (giga ? 1e9 : 1e6), giga ? "Gbit/s" : "Mbit/s");
}

std::string spell_rate(const std::string& text) {
  const auto rate = parse_bits_per_second(text);
  return rate ? format_rate(*rate) : text;
}

std::string spell_step_time(const std::string& text) {
  return keyword(text) == "auto" ? "auto" : spell_seconds(text);
}

std::string spell_factors(const std::string& list) {
  return spell_items(list, [](const std::string& item) { return format_real(parse_real(item).value_or(0)); });
}

struct Quantity {
  std::optional<double> (*parse)(std::string_view);
  std::string (*spell)(const std::string&);
  const char* form;
};

// The value is that of the saved spelling, so that runs with equal configs have equal times.
double read_quantity(const Section& section, const std::string& name, const Quantity& quantity) {
  const std::string text = section.respell(name, quantity.spell);
  const auto value = quantity.parse(text);
  if (!value) section.refuse(name, concat("must be ", quantity.form, ", got '", text, "'"));
  return *value;
}

Section network_section(Options& options) {
  options.keep_later("network.preset", "network.matrix");
  Section section = options.section("network").with_effect(Effect::clock);
  for (const char* broader : {"preset", "matrix"}) {
    for (const char* name : {"bandwidth", "latency"}) section.forget_if_before(name, broader);
  }
  section.forget_if_before("regions", "preset");
  return section;
}

}  // namespace

NetworkSettings::NetworkSettings(Options& options, std::string stored_matrix)
    : section(network_section(options)) {
  // The three networks of "Scaling Laws for DiLoCo", arXiv 2503.09799.
  static const std::map<std::string, std::pair<const char*, const char*>> presets{
      {"none", {"1Gbit/s", "50ms"}},
      {"high", {"400Gbit/s", "0.1ms"}},
      {"medium", {"100Gbit/s", "1ms"}},
      {"low", {"10Gbit/s", "10ms"}}};
  const auto preset = presets.at(section.choice("preset", "none", {"none", "high", "medium", "low"},
                                                "400Gbit/s at 0.1ms, 100Gbit/s at 1ms, or 10Gbit/s at 10ms"));
  if (options.given("network.matrix") != nullptr) options.omit("network.preset");
  const char* const matrix_help = "a CSV file of links between regions: from,to,bandwidth,latency";
  if (stored_matrix.empty()) {
    matrix = section.input_path("matrix", matrix_help);
    if (!matrix.empty()) matrix_text = normalize_text(read_file(matrix), matrix.string());
  } else {
    matrix = section.text("matrix", "", matrix_help);
    if (!matrix.empty()) matrix_text = std::move(stored_matrix);
  }
  regions = section.list("regions", "each node's region in the matrix; by default they take turns");
  section.respell("regions", [](const std::string& list) { return keyword(list); });

  if (matrix.empty() && !regions.empty())
    section.refuse("regions", "needs a network.matrix; name one, or leave the regions out");

  const auto read_link = [&](const std::string& name, const char* fallback, const char* help,
                             const Quantity& quantity) {
    section.text(name, fallback, help);
    if (matrix.empty() || options.given(section.key(name)) != nullptr)
      return std::optional(read_quantity(section, name, quantity));
    options.omit(section.key(name));
    return std::optional<double>();
  };
  bits_per_s = read_link("bandwidth", preset.first, "of every link, in each direction",
                         {parse_bits_per_second, spell_rate, bandwidth_form});
  latency_s = read_link("latency", preset.second, "of every link, one way",
                        {parse_seconds, spell_seconds, time_form});
  efficiency = section.real("efficiency", 1, "the share of the bandwidth that payload gets",
                            {.low = 0, .high = 1, .excludes_low = true});

  section.text("step-time", "auto", "a node's computing in a step; auto is the model's FLOPs at 100 TFLOP/s");
  if (section.respell("step-time", spell_step_time) != "auto")
    step_time_s = read_quantity(section, "step-time", {parse_seconds, spell_step_time, time_form});
  for (const std::string& item :
       section.list("slowdown", "a factor on the step time for each node, such as 1,1,2,1")) {
    slowdown.push_back(parse_real(item).value_or(0));
    if (slowdown.back() <= 0)
      section.refuse("slowdown", concat("must list factors above 0, got '", item, "'"));
  }
  section.respell("slowdown", spell_factors);
  jitter = section.real("jitter", 0, "the relative standard deviation of each node's step times",
                        Range::between(0, 10));
}

Network::Network(const NetworkSettings& settings, int nodes, double step_flops, const Key& key)
    : slowdown_(settings.slowdown.empty() ? std::vector<double>(nodes, 1) : settings.slowdown),
      step_time_ns_(std::llround(1e9 * settings.step_time_s.value_or(step_flops / assumed_flops_per_s))),
      jitter_(std::sqrt(std::log1p(settings.jitter * settings.jitter))),
      key_(key),
      region_(nodes) {
  if (std::ssize(slowdown_) != nodes) {
    settings.section.refuse(
        "slowdown", concat("must have a factor for each of the ", nodes, " nodes, got ", slowdown_.size()));
  }

  lay_links(settings);
}

void Network::lay_links(const NetworkSettings& settings) {
  const Section& section = settings.section;
  RegionTable table{{"all"}, {{{"all", "all"}, {}}}};
  if (!settings.matrix.empty()) table = parse_region_table(settings.matrix_text, settings.matrix.string());
  regions_ = table.names.size();

  const bool is_placed = !settings.regions.empty();
  if (is_placed && settings.regions.size() != region_.size()) {
    section.refuse("regions", concat("must name a region for each of the ", nodes(), " nodes, got ",
                                     settings.regions.size()));
  }
  for (size_t node = 0; node < region_.size(); ++node) {
    region_[node] =
        is_placed ? std::ranges::find(table.names, keyword(settings.regions[node])) - table.names.begin()
                  : node % regions_;
    if (region_[node] == regions_)
      section.refuse("regions",
                     concat("may name ", join(table.names), "; got '", settings.regions[node], "'"));
  }

  for (size_t from = 0; from < regions_; ++from) {
    for (size_t to = 0; to < regions_; ++to) {
      const auto found = table.links.find({table.names[from], table.names[to]});
      const bool is_used =
          std::ranges::count(region_, from) > (from == to ? 1 : 0) && std::ranges::count(region_, to) > 0;
      if (is_used && found == table.links.end()) {
        section.refuse("matrix", concat("has no link from ", table.names[from], " to ", table.names[to],
                                        "; add a row to ", settings.matrix));
      }
      const Link listed = found == table.links.end() ? Link{} : found->second;
      links_.push_back({settings.efficiency * settings.bits_per_s.value_or(listed.bits_per_s),
                        settings.latency_s.value_or(listed.latency_s)});
    }
  }
  link_words_ =
      concat(settings.bits_per_s ? format_rate(*settings.bits_per_s) : "the matrix's bandwidths", " and ",
             settings.latency_s ? format_seconds(*settings.latency_s) : "the matrix's latencies");
}

// Jitter is log-normal with mean 1.
int64_t Network::compute_ns(int node, int64_t step) const {
  const double jitter_factor =
      jitter_ == 0 ? 1 : std::exp(jitter_ * (key_.fold(node).normal(step) - jitter_ / 2));
  return std::llround(static_cast<double>(step_time_ns_) * slowdown_[node] * jitter_factor);
}

std::string Network::describe() const {
  return concat(link_words_, "; a step computes for ",
                format_seconds(static_cast<double>(step_time_ns_) / 1e9));
}

}  // namespace skerry
