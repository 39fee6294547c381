#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace skerry {

/// One dataset of metrics.h5. It has a row for each entry of its group's `step`.
struct Column {
  enum class Type : uint8_t { float32, float64, int64 };

  Type type = Type::float64;
  int node_axes = 0;  ///< a row is one number, one for each node, or one for each pair of nodes
  std::string description;
  std::vector<double> values{};  ///< NaN where a value is missing
  int64_t entries = 0;           ///< the length of a further, last axis; 0 for none
  double blank = NAN;            ///< the value of the rows from before it was declared
  bool has_moved_nan = false;    ///< among the rows that have moved to the history
  int entry_axes = 1;            ///< 2 if there is a number for each pair of entries
};

/// "train" for "train/loss".
inline std::string group_of(const std::string& path) { return path.substr(0, path.find('/')); }

/// A file in the folder history/, with rows that have left memory.
struct HistoryFile {
  std::filesystem::path path;
  uint32_t checksum = 0;
  std::map<std::string, size_t> rows{};  ///< of each column that it has
};

/// The bytes of rows at which a run that has this many files writes the next one. A reader opens all the
/// files at once, so they grow to stay few.
inline double history_limit(double first_limit, size_t files) {
  return std::ldexp(first_limit, static_cast<int>(std::min<size_t>(files / 64, 4)));
}

/// The attribute that tells one run from another, also from one of the same options.
inline constexpr const char* run_id_attribute = "run_id";

/// The attribute of a finished run that holds the CRC-32 of model.safetensors.
inline constexpr const char* model_checksum_attribute = "model_crc32";

/// Attributes of a branch: the step of its trunk that it starts after, the examples that had been dealt by
/// then, and "true" if each node went on as it was.
inline constexpr const char* branch_step_attribute = "branch_step";
inline constexpr const char* data_position_attribute = "data_position";
inline constexpr const char* keeps_nodes_attribute = "keeps_nodes";

/// Lists, as STAGE@STEP, the stages whose state a branch in this run's line has started afresh.
inline constexpr const char* state_starts_attribute = "state_starts";

/// Only an asynchronous run has this attribute. It is a checksum of all that decides the order of its rounds.
inline constexpr const char* schedule_attribute = "async_schedule";

/// Only a run with a server in each region has this attribute.
inline constexpr const char* regional_servers_attribute = "regional_servers";

/// Lists each node's region, in a run whose stages have asked for those.
inline constexpr const char* regions_attribute = "stage_regions";

/// Only a run under a quorum has this attribute: the number of its fragments.
inline constexpr const char* fragments_attribute = "fragments";

/// Only a run whose nodes pair up has this attribute.
inline constexpr const char* pairs_attribute = "pairs";

/// Only a federated run has these attributes: the bytes that a client uploads and downloads in a round, and
/// its passes over its data, which are 0 where a round has a number of updates.
inline constexpr const char* round_bytes_attribute = "round_bytes";
inline constexpr const char* reply_bytes_attribute = "reply_bytes";
inline constexpr const char* round_epochs_attribute = "round_epochs";

/// What each stage computes for its messages; see format_work().
inline constexpr const char* stage_work_attribute = "stage_work";

/// The model as a pipeline sees it; see format_chain().
inline constexpr const char* chain_attribute = "model_chain";

/// The names of the regions in traffic/regions, one on each line.
inline constexpr const char* traffic_regions_attribute = "traffic_regions";

/// Only a run whose failures begin or end at simulated times has this attribute.
inline constexpr const char* timed_failures_attribute = "timed_failures";

/// The last step of a run whose options do not state it.
inline constexpr const char* planned_steps_attribute = "planned_steps";

/// Names a stage whose messages would not grow in proportion to a larger model, if the run has one.
inline constexpr const char* unscalable_attribute = "unscalable_stage";

/// Only a run on tokens has this attribute: how many of them an example has.
inline constexpr const char* example_tokens_attribute = "example_tokens";

/// A checksum of the names and shapes of the model's tensors.
inline constexpr const char* layout_attribute = "layout_crc32";

/// The contents of metrics.h5. While a long run is recorded, the columns hold only the rows that follow those
/// of the history, and row numbers count from there.
struct Metrics {
  /// A file that refers to a history has the later version, and any other the first.
  static constexpr int format_version = 1;
  static constexpr int format_version_with_history = 2;

  std::map<std::string, std::string> attributes;  ///< those that are text
  std::string config;                             ///< the resolved options, as INI text
  std::string inputs;              ///< a fingerprint for each option that names a file, likewise
  std::string effects;             ///< the Effect of each option, likewise; the first release stored none
  std::vector<std::string> hosts;  ///< of each rank
  std::vector<std::string> devices;
  int nodes = 0;
  std::map<std::string, Column> columns;   ///< by "group/name"
  std::string links{};                     ///< the text of network.matrix; the first release stored none
  std::shared_ptr<const Metrics> trunk{};  ///< of a branch: the parent's, up to the branch step
  std::vector<HistoryFile> history{};      ///< oldest first
  std::map<std::string, size_t> moved{};   ///< the rows of each group that are in the history

  /// The step before the first row of train/.
  int64_t first_step() const;

  /// Whether its nodes went at their own pace, so that a step ends while they are in their rounds.
  bool has_rounds_under_way() const { return attributes.contains(schedule_attribute); }

  /// Whether its nodes trained a cohort of clients in each round.
  bool has_cohorts() const { return attributes.contains(round_bytes_attribute); }

  /// Whether the run's model is a server's, and not the mean of the nodes'.
  bool has_server() const { return has_rounds_under_way() || has_cohorts(); }

  /// Whether a node kept its state only for one client's round.
  bool has_clients() const { return has_cohorts() || clients() != nodes; }

  /// How the network had a say in its losses, as in "has a clients.deadline: ..."; "" if it had none.
  std::string network_effect() const;

  /// One of the resolved options; "" if the run has none of that name.
  std::string option(const std::string& key) const;

  /// The nodes, unless clients are sampled for them.
  int clients() const;

  /// Of an asynchronous run: itself, or the oldest trunk whose rounds it goes on with.
  const Metrics& start_of_schedule() const {
    return trunk && attribute(keeps_nodes_attribute) == "true" ? trunk->start_of_schedule() : *this;
  }

  /// Each node's examples per step.
  std::vector<int64_t> batches() const;

  /// "" if it is not there.
  std::string attribute(const std::string& name) const {
    return attributes.contains(name) ? attributes.at(name) : "";
  }

  /// Adds a column unless it is there, with `blank` in the rows that its group already has.
  void declare(const std::string& path, Column::Type type, int node_axes, const std::string& description,
               int64_t entries = 0, double blank = NAN);

  /// Adds a row to every column of the group, filled with `value`, and returns its number.
  size_t add_row(const std::string& group, int64_t step, double value = NAN);

  /// Removes the group's last rows if they are that step's.
  void remove_rows(const std::string& group, int64_t step);

  void set(const std::string& path, size_t row, const std::vector<double>& numbers);

  std::vector<double>& values(const std::string& path) { return columns.at(path).values; }
  const std::vector<double>& values(const std::string& path) const { return columns.at(path).values; }

  /// The column's last number, if it is there and has one.
  std::optional<double> last(const std::string& path) const;

  size_t row_size(const Column& column) const;
  size_t moved_rows(const std::string& group) const { return moved.contains(group) ? moved.at(group) : 0; }

  /// Of the group, with those in the history.
  int64_t row_count(const std::string& group) const {
    return static_cast<int64_t>(moved_rows(group) + values(group + "/step").size());
  }

  /// Its own history and its trunks'.
  std::vector<HistoryFile> history_files() const;
  void change_history_files(const std::function<void(HistoryFile&)>& change);

  /// Only the rows that a group has in one file of the history, or in memory if `part` is the number of
  /// files.
  Metrics stretch(const std::string& group, size_t part) const;

  /// Calls `visit` with all of a column's values in order, a stretch of rows at a time, reading any history.
  void for_each_stretch(const std::string& path,
                        const std::function<void(const std::vector<double>&)>& visit) const;
};

/// The bytes of an HDF5 file. They are built in memory, so HDF5 takes no lock and meets no full disk. The
/// file refers to any history as history/NAME beside itself.
std::string encode_metrics(const Metrics& metrics);

/// The bytes of a HistoryFile that holds these columns.
std::string encode_history(const Metrics& rows);

/// Replaces `path` with a file that has the history's rows in itself. Throws RunError.
void write_whole_metrics(const Metrics& metrics, const std::filesystem::path& path);

/// The rows that a reader takes into memory.
enum class Keep : uint8_t {
  all,
  recent,  ///< those that are not in a history; its files are listed, without their checksums
  last,    ///< the last of each group, for what describes the run and how far it is
};

/// Throws RunError for a damaged file, and InputError for one from a later version of Skerry.
Metrics read_metrics(const std::filesystem::path& path, Keep keep = Keep::all);

/// The same for a file that has passed its checksum. On any other, this may crash or never return.
Metrics read_checked_metrics(const std::filesystem::path& path, Keep keep);

}  // namespace skerry
