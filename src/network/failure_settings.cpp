#include "network/failure_settings.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "base/strings.hpp"
#include "base/units.hpp"
#include "network/flows.hpp"
#include "network/quantities.hpp"
#include "network/time_spent.hpp"

namespace skerry {
namespace {

using Absence = FailureSettings::Absence;
using Rate = FailureSettings::Rate;

constexpr int64_t for_good = never_ns - 1;

// torchft's lighthouse gives up on a replica after this long without a heartbeat.
constexpr double usual_notice_s = 5;

std::optional<Absence> parse_absence(const std::string& item) {
  const size_t colon = item.rfind(':');
  if (colon == std::string::npos) return std::nullopt;
  const std::string who(trim(item.substr(0, colon)));
  const auto ends = split(item.substr(colon + 1), '-');
  if (who.empty() || ends.empty() || ends.size() > 2) return std::nullopt;
  const bool is_timed = parse_seconds(ends[0]) || (ends[0] == "0" && parse_seconds(ends.back()));
  const auto number = [&](const std::string& text) {
    if (!is_timed || text == "0") return std::min(parse_integer(text).value_or(-1), for_good);
    return parse_seconds(text) ? countable_ns(1e9 * *parse_seconds(text)) : -1;
  };
  const Absence absence{parse_integer(who) ? concat(*parse_integer(who)) : keyword(who), number(ends[0]),
                        ends.back().empty() ? for_good : number(ends.back()), is_timed};
  const bool is_sound = is_timed ? absence.first >= 0 && absence.last > absence.first
                                 : absence.first >= 1 && absence.last >= absence.first;
  return is_sound && parse_integer(who).value_or(0) >= 0 ? std::optional(absence) : std::nullopt;
}

// Such as "2:10-20" for "2 : 1e1 - 20", and "2:10" for "2:10-10".
std::string spell_absence(const std::string& item) {
  const auto absence = parse_absence(item);
  if (!absence) return item;
  const auto& [who, first, last, is_timed] = *absence;
  const auto spell = [&](int64_t end) {
    return is_timed ? spell_quantity(to_seconds(end), "s") : concat(end);
  };
  return concat(who, ":", spell(first), last == first ? "" : last == for_good ? "-" : "-" + spell(last));
}

std::vector<Absence> read_script(const Section& section) {
  std::vector<Absence> script;
  for (const std::string& item :
       section.list("script",
                    "absences: 2:10-20 takes node 2 out for those steps, 2:10- for good, and eu:1h-2h a "
                    "region for that time")) {
    const auto absence = parse_absence(item);
    if (!absence) {
      section.refuse("script",
                     concat("must list absences as NODE:FIRST-LAST, such as 2:10-20, 0:50- or eu:1h-2h, "
                            "with steps from 1; got '",
                            item, "'"));
    }
    script.push_back(*absence);
  }
  section.respell("script", [](const std::string& list) { return spell_items(list, spell_absence); });
  return script;
}

// 0.01 is a chance per step. 0.5/h, 1/2h and 2h are all one failure in two hours.
std::optional<Rate> parse_failure_rate(const std::string& text) {
  if (const auto chance = parse_real(text))
    return *chance >= 0 && *chance < 1 ? std::optional(Rate{*chance}) : std::nullopt;
  const size_t slash = text.find('/');
  const std::string span = slash == std::string::npos ? text : std::string(trim(text.substr(slash + 1)));
  const auto count = slash == std::string::npos ? 1 : parse_real(text.substr(0, slash));
  const auto seconds =
      parse_seconds(span) || slash == std::string::npos ? parse_seconds(span) : parse_seconds("1" + span);
  return count >= 0 && seconds > 0 ? std::optional(Rate{0, *count / *seconds}) : std::nullopt;
}

Rate read_rate(const Section& section, const std::string& name, const char* fallback, const char* help) {
  if (section.text(name, fallback, help).empty()) return {};
  const std::string text = section.respell(name, [](const std::string& typed) {
    const auto rate = parse_failure_rate(typed);
    return !rate             ? typed
           : rate->per_s > 0 ? spell_quantity(3600 * rate->per_s, "/h")
                             : format_real(rate->per_step);
  });
  const auto rate = parse_failure_rate(text);
  if (!rate)
    section.refuse(
        name,
        concat("must be a chance per step that is at least 0 and below 1, or a rate such as 0.5/h; got '",
               text, "'"));
  return *rate;
}

}  // namespace

FailureSettings::FailureSettings(Options& options)
    : section(options.section("failures")),
      script(read_script(section)),
      corrupt(section.list(
          "corrupt",
          "nodes that misbehave, as in 2:sign-flip; the other ways are scale=10, noise=1, nan and labels")) {
  if (const fs::path path =
          section.input_path("trace", "a CSV file of instances that come and go: seconds,event,node");
      !path.empty()) {
    trace_text = read_file(path);
    trace = parse_spot_trace(trace_text, path.string());
  }
  rate = read_rate(section, "rate", "0",
                   "how often a live node drops out: a chance per step, or a rate such as 0.5/h");
  region_rate =
      read_rate(section, "region-rate", "", "the same for a region, whose nodes all drop out at once");
  section.text("duration", "10", "how long such a failure lasts: steps, or a time such as 10min");
  const std::string duration = section.respell("duration", spell_interval);
  duration_steps = parse_integer(duration).value_or(0);
  duration_ns = countable_ns(1e9 * parse_seconds(duration).value_or(0));
  if ((duration_steps < 1 || duration_steps > 1'000'000'000'000'000) && duration_ns == 0)
    section.refuse("duration",
                   concat("must be at least 1 step, or a time such as 10min; got '", duration, "'"));
  section.used_only_if({"duration"}, {is_random(), "failures.rate", "is above 0"});

  is_timed = !trace.empty() || std::ranges::any_of(script, &Absence::is_timed) || rate.per_s > 0 ||
             region_rate.per_s > 0 || (is_random() && duration_ns > 0);
  const auto read_time = [&](const char* name, const char* help, double fallback_s) {
    const double seconds = read_if_given(section, name, help, Quantity::time()).value_or(fallback_s);
    return is_timed ? countable_ns(1e9 * seconds) : 0;
  };
  notice_ns =
      read_time("notice", "how long it takes to notice that a node has gone; by default 5s", usual_notice_s);
  recovery_ns =
      read_time("recovery", "how long a node takes to start, before it fetches the model; by default 0s", 0);
  section.used_only_if({"notice", "recovery"},
                       {is_timed, "failures.trace", "is set, or a failure is given as a time"});
  section.text("state", "",
               "whether a node's own state is lost or kept in a failure; by default it is lost if any "
               "failure is given as a time");
  const std::string state = section.respell("state", keyword);
  if (!state.empty() && state != "lost" && state != "kept")
    section.refuse("state", concat("must be lost or kept, got '", state, "'"));
  replaces = any() && (state.empty() ? is_timed : state == "lost");
  section.used_only_if({"state"}, {any(), "failures.rate", "is above 0, or there are other failures"});
}

bool FailureSettings::go_by_region() const {
  const auto is_region = [](const std::string& item) {
    return !std::ranges::all_of(split(item.substr(0, item.find(':')), '-'),
                                [](const std::string& end) { return parse_integer(end).has_value(); });
  };
  return region_rate.any() || std::ranges::any_of(script, is_region, &Absence::who) ||
         std::ranges::any_of(corrupt, is_region);
}

}  // namespace skerry
