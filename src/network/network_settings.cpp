#include "network/network_settings.hpp"

#include <algorithm>
#include <cmath>

#include "base/files.hpp"
#include "base/strings.hpp"
#include "base/unicode.hpp"
#include "base/units.hpp"
#include "network/links.hpp"
#include "network/quantities.hpp"

namespace skerry {
namespace {

Section network_section(Options& options) {
  options.keep_later("network.preset", "network.matrix");
  Section section = options.section("network").with_effect(Effect::clock);
  for (const char* name : {"bandwidth", "latency"}) section.forget_if_before(name, "preset");
  section.forget_if_before("regions", "preset");
  const Setting* time = options.given("network.step-time");
  const bool has_time = time != nullptr && keyword(time->text) != "auto";
  for (const char* name : {"step-time", "flops", "gpu"}) {
    for (const std::string later : {"step-time", "flops", "gpu"}) {
      if (later != "step-time" || has_time) section.forget_if_before(name, later);
    }
  }
  return section;
}

std::string spell_step_time(const std::string& text) {
  return keyword(text) == "auto" ? "auto" : spell_seconds(text);
}

std::string spell_factors(const std::string& list) {
  return spell_items(list, [](const std::string& item) { return format_real(parse_real(item).value_or(0)); });
}

std::vector<double> read_factors(const Section& section, const std::string& name, const std::string& help) {
  std::vector<double> factors;
  for (const std::string& item : section.list(name, help)) {
    factors.push_back(parse_real(item).value_or(0));
    if (factors.back() <= 0) section.refuse(name, concat("must list factors above 0, got '", item, "'"));
  }
  section.respell(name, spell_factors);
  return factors;
}

std::vector<const Gpu*> read_gpus(const Section& section) {
  std::vector<const Gpu*> gpus;
  for (const std::string& name :
       section.list("gpu", "the card that gives the step time, such as h100; one for all, or one per node")) {
    if (gpus.emplace_back(find_gpu(name)) == nullptr)
      section.refuse("gpu",
                     concat("may name ", join(gpu_names()), "; got '", name,
                            "'. For another card, set network.flops or network.step-time in its place"));
  }
  section.respell("gpu", [](const std::string& list) {
    return spell_items(list, [](const std::string& name) {
      return find_gpu(name) == nullptr ? name : find_gpu(name)->name;
    });
  });
  return gpus;
}

Stack read_stack(const Section& section) {
  std::vector<std::string> names;
  std::ranges::transform(Stack::all(), std::back_inserter(names), &Stack::name);
  const std::string name =
      section.choice("stack", "ideal", names,
                     "the software that syncs, with its measured costs; the next seven options change it");
  Stack stack = *std::ranges::find(Stack::all(), name, &Stack::name);

  const std::vector<std::string>& algorithms = algorithm_names();
  section.text("collective", "",
               concat("how a sync is carried out: ", join(algorithms), "; the ideal stack has a ring"));
  if (const std::string given = section.respell("collective", keyword); !given.empty()) {
    const auto found = std::ranges::find(algorithms, given);
    if (found == algorithms.end())
      section.refuse("collective", concat("must be one of ", join(algorithms), ", got '", given, "'",
                                          suggestion(given, algorithms)));
    stack.algorithm = static_cast<Algorithm>(found - algorithms.begin());
  }
  const auto change = [&](double& value, const char* option, const char* help, const Quantity& quantity) {
    value = read_if_given(section, option, help, quantity).value_or(value);
  };
  change(stack.window_bytes, "window",
         "the most that one stream carries per round trip, such as 4MB, or unlimited", Quantity::window());
  change(stack.streams, "streams", "the streams between two nodes, each with a window of its own",
         Quantity::count());
  section.used_only_if({"streams"},
                       {std::isfinite(stack.window_bytes), "network.window", "or network.stack is set"});
  change(stack.sync_s, "sync-cost", "the software's time for each sync", Quantity::time());
  if (!section.text("sync-cost", "", "").empty()) stack.doubling_s = 0;
  change(stack.gigabyte_s, "byte-cost", "the software's time for a gigabyte that a node sends",
         Quantity::time());
  change(stack.codec_s, "codec-cost", "a codec's time for a billion weights, there and back",
         Quantity::time());
  change(stack.outer_step_s, "outer-step-cost", "an outer step's time for a billion weights",
         Quantity::time());
  return stack;
}

}  // namespace

NetworkSettings::NetworkSettings(Options& options, std::string stored_matrix)
    : section(network_section(options)), pipeline(options) {
  read_links(options, std::move(stored_matrix));
  stack = read_stack(section);
  read_speeds();
  egress_prices =
      read_by_region(section, "egress-price",
                     "the price of a gigabyte that leaves a region: one for all, or one per region, as in "
                     "eu:0.08, us:0.02",
                     Quantity::price_per_gigabyte());
  node_prices =
      read_by_region(section, "node-price", "the price of a node for an hour: one for all, or one per region",
                     Quantity::price_per_hour());

  const Section plan = options.section("plan").with_effect(Effect::clock);
  if (!plan.text("parameters", "", "time the run as if its model had this many weights, such as 7e9")
           .empty()) {
    const std::string text = plan.respell("parameters", [](const std::string& typed) {
      const auto count = parse_count(typed);
      return count ? std::to_string(*count) : typed;
    });
    parameters = parse_integer(text);
    if (!parameters || *parameters < 1 || *parameters > 100'000'000'000'000)
      plan.refuse("parameters",
                  concat("must be a number of weights up to 1e14, such as 7e9 or 7B; got '", text, "'"));
  }
  scales_flops =
      plan.flag("scale-flops", false,
                "multiply the model's own FLOPs by the ratio of the sizes, where otherwise those of a "
                "transformer with plan.parameters weights count");
  plan.used_only_if({"scale-flops"}, {parameters.has_value(), "plan.parameters", "is set"});
  plan.used_only_if({"scale-flops"}, {!step_time_s, "network.step-time", "is auto"});
}

void NetworkSettings::read_links(Options& options, std::string stored_matrix) {
  // The three networks of "Scaling Laws for DiLoCo", arXiv 2503.09799.
  static const std::map<std::string, std::pair<const char*, const char*>> presets{
      {"none", {"1Gbit/s", "50ms"}},
      {"high", {"400Gbit/s", "0.1ms"}},
      {"medium", {"100Gbit/s", "1ms"}},
      {"low", {"10Gbit/s", "10ms"}}};
  const auto preset = presets.at(section.choice("preset", "none", {"none", "high", "medium", "low"},
                                                "a standard network: high is 400Gbit/s at 0.1ms, medium is "
                                                "100Gbit/s at 1ms, and low is 10Gbit/s at 10ms"));
  if (options.given("network.matrix") != nullptr) options.omit("network.preset");
  const char* const matrix_help =
      "a CSV file of the bandwidths or latencies between regions, as rows or as a square";
  if (stored_matrix.empty()) {
    matrix = section.input_path("matrix", matrix_help);
    if (!matrix.empty()) matrix_text = normalize_text(read_file(matrix), matrix.string());
  } else {
    matrix = section.text("matrix", "", matrix_help);
    if (!matrix.empty()) matrix_text = std::move(stored_matrix);
  }
  if (!matrix.empty()) table = parse_region_table(matrix_text, matrix.string());
  regions =
      section.list("regions", "each node's region; by default they take turns among those of the matrix");
  section.respell("regions", [](const std::string& list) { return keyword(list); });

  const auto read_link = [&](const std::string& name, const RegionTable::Values& listed, const char* fallback,
                             const char* help, const Quantity& quantity) {
    if (!listed.empty()) section.forget_if_before(name, "matrix");
    section.text(name, fallback, help);
    if (listed.empty() || section.is_set(name)) return std::optional(read_quantity(section, name, quantity));
    options.omit(section.key(name));
    return std::optional<double>();
  };
  bits_per_s = read_link("bandwidth", table.bits_per_s, preset.first,
                         "the bandwidth of every link, in each direction", Quantity::bandwidth());
  latency_s = read_link("latency", table.latency_s, preset.second, "the latency of every link, one way",
                        Quantity::time());
  section.used_only_if({"preset"}, {!section.is_set("bandwidth") || !section.is_set("latency"),
                                    "network.bandwidth", "or network.latency is left out"});
  efficiency = section.real("efficiency", 1, "the share of the bandwidth that payload gets",
                            {.low = 0, .high = 1, .excludes_low = true});

  client_bits_per_s = read_quantities(section, "client-bandwidth",
                                      "bandwidths of the clients' own links to the server, dealt out in turn",
                                      Quantity::bandwidth());
  client_latency_s = read_quantities(
      section, "client-latency", "latencies of the clients' own links, dealt out in turn", Quantity::time());
  uplinks =
      read_by_region(section, "uplink",
                     "the bandwidth shared by all that leaves a region, and again by all that enters it: one "
                     "rate, or one per region, as in eu:1Gbit/s, us:5Gbit/s",
                     Quantity::capacity());
  host_bits_per_s =
      read_if_given(section, "host-bandwidth",
                    "the bandwidth that all of a node's flows share, or unlimited; by default that of "
                    "its fastest link",
                    Quantity::capacity());
  section.text("server-region", "", "where the server lies; by default in the region of node 0");
  server_region = section.respell("server-region", [](const std::string& name) { return keyword(name); });
  server_bits_per_s =
      read_if_given(section, "server-bandwidth",
                    "the bandwidth of a server's own link, which its nodes share, or unlimited; by "
                    "default that of a link",
                    Quantity::capacity());
}

void NetworkSettings::read_speeds() {
  section.text("step-time", "auto",
               "a node's computing in a step; auto is the model's FLOPs on network.gpu, at network.flops, or "
               "at 100 TFLOP/s");
  if (section.respell("step-time", spell_step_time) != "auto")
    step_time_s = read_quantity(section, "step-time", {parse_seconds, spell_step_time, time_form});
  flops_per_s = read_quantities(
      section, "flops",
      "what a node really sustains, such as 400TFLOP/s, in place of step-time; one for all, or one per node",
      Quantity::flops());
  gpus = read_gpus(section);
  if (step_time_s && !flops_per_s.empty())
    section.refuse("flops", "and network.step-time are both set; keep one of the two");
  if (!gpus.empty() && (step_time_s || !flops_per_s.empty()))
    section.refuse("gpu", concat("and network.", step_time_s ? "step-time" : "flops",
                                 " are both set; keep one of the two"));
  gpus_per_node = read_quantities(
      section, "gpus", "the cards in a node, which share its work; one count for all, or one per node",
      Quantity::count());
  section.used_only_if({"gpus"}, {!gpus.empty(), "network.gpu", "is set"});
  section.text("least-step-time", "5ms", "the floor of an automatic step time, unless flops is set");
  least_step_time_s = read_quantity(section, "least-step-time", Quantity::time());
  section.used_only_if({"least-step-time"}, {!step_time_s, "network.step-time", "is auto"});
  section.used_only_if({"least-step-time"}, {flops_per_s.empty(), "network.flops", "is left out"});
  slowdown = read_factors(section, "slowdown", "a factor on the step time for each node, such as 1,1,2,1");
  jitter = section.real("jitter", 0, "the relative standard deviation of each node's step times",
                        Range::between(0, 10));
}

bool is_price_key(const std::string& key) {
  return key == "network.egress-price" || key == "network.node-price";
}

bool is_network_key(const std::string& key) {
  return key.starts_with("network.") || key == "plan.parameters" || key == "plan.scale-flops" ||
         key == "pipeline.stages" || key == "pipeline.micro-batches" || key == "pipeline.schedule" ||
         key == "pipeline.regions";
}

}  // namespace skerry
