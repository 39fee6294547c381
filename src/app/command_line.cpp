#include "app/command_line.hpp"

#include <boost/program_options.hpp>

#include "base/strings.hpp"

namespace skerry {
namespace {

namespace po = boost::program_options;

po::options_description flags(CommandLine& line) {
  po::options_description all("Flags", 100);
  all.add_options()  //
                     // src/start has taken this one by now.
      ("ranks", po::value<std::string>()->value_name("K"),
       "train, sweep, check, doctor, eval, calibrate: start K ranks, in place of mpirun -np K")  //
      ("dry-run", po::bool_switch(&line.dry_run),
       "train, sweep: show the resolved run, and change nothing")  //
      ("overwrite", po::bool_switch(&line.overwrite),
       "train, sweep, retime, calibrate: replace the earlier output")                                //
      ("list", po::bool_switch(&line.list), "sweep: show the study's runs, and how far they are")    //
      ("only", po::value<std::string>()->value_name("I"), "sweep: take only run I, counted from 0")  //
      ("verbose", po::bool_switch(&line.verbose),
       "sweep: show all that each run prints, and not one line")                                        //
      ("csv", po::value(&line.csv)->value_name("FILE"), "plan: write the table to this file too")       //
      ("out", po::value(&line.out)->value_name("FILE"), "calibrate: write the network to this config")  //
      ("interface", po::value(&line.interface)->value_name("NAME"),
       "calibrate: measure through this interface")  //
      ("port", po::value(&line.port)->value_name("N"),
       "calibrate: listen on this port, and not on any free one")                                    //
      ("prompt", po::value(&line.prompt)->value_name("TEXT"), "sample: the text to go on from")      //
      ("quick", po::bool_switch(&line.quick), "doctor: check only that the ranks reach each other")  //
      ("markdown", po::bool_switch(&line.markdown), "list: print Markdown tables")                   //
      ("help,h", po::bool_switch(&line.help), "show this; after a command, all options too")         //
      ("version", po::bool_switch(&line.version), "show the versions of Skerry, LibTorch and MPI");
  return all;
}

// Takes "--section.key VALUE" or "--section.key=VALUE" off the front. Boost's own rules would let an option
// swallow the next flag, and cannot know the options that a plug-in will add.
std::vector<po::option> take_setting(std::vector<std::string>& words) {
  const std::string word = words.front();
  const size_t equals = word.find('=');
  if (!word.starts_with("--") || word.find('.') >= equals) return {};
  const bool is_joined = equals != std::string::npos;
  if (!is_joined && (words.size() < 2 || words[1].starts_with("--")))
    throw InputError(word, " needs a value after it");
  const po::option option(keyword(word.substr(2, equals - 2)),
                          {is_joined ? word.substr(equals + 1) : words[1]});
  if (option.value[0].find_first_of("\r\n") != std::string::npos)
    throw InputError(option.string_key, " must not hold a line break");
  words.erase(words.begin(), words.begin() + (is_joined ? 1 : 2));
  return {option};
}

}  // namespace

CommandLine parse_command_line(const std::vector<std::string>& words) {
  CommandLine line;
  const po::options_description known = flags(line);
  try {
    po::parsed_options parsed =
        po::command_line_parser(words)
            .options(known)
            .style(po::command_line_style::unix_style ^ po::command_line_style::allow_guessing)
            .extra_style_parser(take_setting)
            .allow_unregistered()
            .run();
    for (const po::option& option : parsed.options) {
      if (option.position_key >= 0) {
        (option.position_key == 0 ? line.command : line.files.emplace_back()) = option.value.at(0);
      } else if (option.unregistered && option.string_key.find('.') != std::string::npos) {
        line.settings[option.string_key] = {option.value.at(0)};
      } else if (option.unregistered) {
        std::vector<std::string> names;
        for (const auto& flag : known.options()) names.push_back(flag->long_name());
        const std::string hint = suggestion(keyword(option.string_key), names);
        throw InputError(
            "unknown flag ", option.original_tokens.at(0),
            hint.empty() ? "; options are written --section.key VALUE, such as --run.steps 100" : hint);
      }
    }
    po::variables_map values;
    po::store(parsed, values);
    po::notify(values);
    if (values.contains("only")) line.only = values["only"].as<std::string>();
  } catch (const po::error& error) {
    throw InputError(error.what(), "; see skerry --help");
  }
  return line;
}

std::string usage() {
  CommandLine unused;
  return concat(R"(Skerry trains replicas of a model under DDP, DiLoCo, FedAvg or a strategy of your own.

Usage:
  skerry train [CONFIG.ini ...] [--ranks K] [--section.key VALUE ...] [--dry-run] [--overwrite]
  skerry sweep STUDY.ini [--ranks K] [--section.key VALUE ...] [--list] [--only I] [--dry-run] [--overwrite]
  skerry plan [CONFIG.ini ... or STUDY.ini] [--plan.parameters 7e9] [--section.key VALUE ...] [--csv FILE]
  mpirun -np K skerry calibrate [CONFIG.ini ...] --out NETWORK.ini
  skerry retime RUN [NETWORK.ini ...] [--network.key VALUE ...] [--run.out FOLDER]
  skerry eval RUN [--data.val FILE] [--eval.examples all]
  skerry sample RUN --prompt TEXT [--sample.key VALUE ...]
  skerry check [CONFIG.ini ...] --ranks 4 [--section.key VALUE ...]
  skerry doctor [--ranks K] [--run.device DEVICE] [--run.devices LIST] [--quick]
  skerry list [--markdown] [--run.plugin FILE]
  skerry examples FOLDER

  train      runs, or resumes, the run that the options describe
  sweep      does that for each run of a study: a base config, arms and a grid
  plan       predicts each strategy's time, traffic and cost without training, and with plan.ladder its loss
  calibrate  measures the links between the ranks and a model's step, and writes them as a [network] section
  retime     gives a run's simulated times on another network, with no training
  eval       scores the model of a finished or stopped run, on its own validation data or on other data
  sample     writes text with a finished run's model
  check      tests that a strategy gives the same bits on any rank count and across a resume
  doctor     tests this installation on these hosts and devices, in about a minute
  list       shows the strategies, stages, optimizers, codecs and models, and their options
  examples   copies the example configs, plug-ins, job scripts and a sample text to a folder
  serve      trains the runs that skerry-tune asks for; it is not started by hand

On a cluster, start the ranks with mpirun or srun instead, as in: mpirun -np K skerry train run.ini
--section.key is the key under [section] in a config. A later config overrides an earlier one, and the
command line overrides them all.

Exit codes: 0 finished, 2 bad input, 3 diverged, 75 stopped with a checkpoint, 1 anything else.

)",
                flags(unused));
}

}  // namespace skerry
