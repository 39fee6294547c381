#include "stages/gossip/graph.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <numeric>
#include <optional>
#include <sstream>

namespace skerry {
namespace {

// Spaces may part the cells too. NetworkX ends such a line with {} for an edge with no attributes.
std::vector<std::string> cells_of(const CsvRow& row) {
  if (row.cells.size() > 1) return row.cells;
  std::vector<std::string> words;
  std::istringstream line(row.cell(0));
  for (std::string word; line >> word && word != "{}" && word != "#";) words.push_back(word);
  return words;
}

// A spreadsheet may write 3 as 3.0.
std::optional<double> number_in(const std::string& word) {
  double number = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  return error == std::errc() && end == word.data() + word.size() ? std::optional(number) : std::nullopt;
}

// Where a row has its sender and its receiver. With no heading that says so, it has those two cells alone.
struct EdgeColumns {
  void read_heading(const CsvRow& row) {
    std::vector<std::string> names = cells_of(row);
    for (std::string& name : names) std::ranges::transform(name, name.begin(), ::tolower);
    const auto column_of = [&](const std::vector<std::string>& words) {
      return static_cast<size_t>(std::ranges::find_first_of(names, words) - names.begin());
    };
    if (column_of({"weight"}) < names.size())
      throw InputError(row.place, ": an edge's weight follows from the graph; remove that column");
    const size_t sender = column_of({"from", "source", "src", "sender"});
    const size_t receiver = column_of({"to", "target", "dst", "destination", "receiver"});
    if (std::max(sender, receiver) < names.size()) *this = {sender, receiver, names.size()};
  }

  size_t from = 0;
  size_t to = 1;
  size_t count = 2;
};

std::vector<std::pair<int, int>> edges_in(const std::vector<CsvRow>& rows, int nodes) {
  std::vector<std::pair<int, int>> edges;
  EdgeColumns columns;
  for (const CsvRow& row : rows) {
    const std::vector<std::string> cells = cells_of(row);
    if (edges.empty() &&
        std::ranges::none_of(cells, [](const auto& cell) { return number_in(cell).has_value(); })) {
      columns.read_heading(row);
      continue;
    }
    const auto node_in = [&](size_t column) {
      const double number = column < cells.size() ? number_in(cells[column]).value_or(-1) : -1;
      if (cells.size() <= columns.count && number >= 0 && number < nodes &&
          number == static_cast<int>(number))
        return static_cast<int>(number);
      throw InputError(row.place, ": an edge is two nodes from 0 to ", nodes - 1, ", as in 0,1; got '",
                       join(row.cells, ","), "'. Mend that row, or set run.nodes");
    };
    edges.emplace_back(node_in(columns.from), node_in(columns.to));
  }
  return edges;
}

std::vector<bool> reached_from(int start, const Targets& edges) {
  std::vector<bool> is_reached(edges.size());
  is_reached[start] = true;
  for (std::vector<int> open{start}; !open.empty();) {
    const int node = open.back();
    open.pop_back();
    for (const int next : edges[node]) {
      if (!is_reached[next]) open.push_back(next);
      is_reached[next] = true;
    }
  }
  return is_reached;
}

void sort_without_repeats(std::vector<int>& nodes) {
  std::ranges::sort(nodes);
  nodes.erase(std::ranges::unique(nodes).begin(), nodes.end());
}

}  // namespace

PeerGraph::PeerGraph(const Setup& setup, const std::vector<std::string>& words, bool may_be_directed)
    : key_(setup.key("graph")), edges_(setup.nodes()) {
  const Section& options = setup.options();
  const auto [word, rows] = options.choice_or_table(
      "graph", words,
      concat("who talks to whom: ", join(words), ", or a CSV file with a row from,to for each edge"));
  word_ = word;
  if (may_be_directed) {
    is_directed_ =
        options.flag("directed", false, "an edge of the file goes one way, and the nodes use push-sum");
    options.used_only_if({"directed"}, {word_.empty(), options.key("graph"), "is a file"});
    is_directed_ = is_directed_ && word_.empty();
  }
  if (word_.empty()) read_edges(options, rows);
}

void PeerGraph::read_edges(const Section& options, const std::vector<CsvRow>& rows) {
  const auto nodes = static_cast<int>(edges_.size());
  for (const auto& [from, to] : edges_in(rows, nodes)) {
    if (from == to) continue;  // a node always has its own weights
    edges_[from].push_back(to);
    if (!is_directed_) edges_[to].push_back(from);
  }
  Targets backwards(nodes);
  for (int node = 0; node < nodes; ++node) {
    sort_without_repeats(edges_[node]);
    for (const int target : edges_[node]) backwards[target].push_back(node);
  }
  for (const Targets* way : {&edges_, &backwards}) {
    const std::vector<bool> is_reached = reached_from(0, *way);
    const auto lost = std::ranges::find(is_reached, false) - is_reached.begin();
    if (lost < nodes)
      options.refuse("graph", concat("has no path from node ", way == &edges_ ? 0 : lost, " to node ",
                                     way == &edges_ ? lost : 0,
                                     ", so the two would never agree; add edges, or lower run.nodes"));
  }
}

// Under push-sum, an edge that has no way back would drain its sender's mass.
Targets PeerGraph::from_file(const std::vector<int>& live) const {
  Targets usable(edges_.size());
  for (const int node : live)
    std::ranges::set_intersection(edges_[node], live, std::back_inserter(usable[node]));
  std::vector<std::vector<bool>> reaches;
  for (int node = 0; is_directed_ && live.size() < edges_.size() && node < std::ssize(edges_); ++node)
    reaches.push_back(reached_from(node, usable));
  Targets targets;
  for (const int node : live) {
    std::erase_if(targets.emplace_back(usable[node]),
                  [&](int target) { return !reaches.empty() && !reaches[target][node]; });
  }
  return targets;
}

const Targets& PeerGraph::targets(int64_t sync, const std::vector<int>& live) {
  const bool changes = word_ == "exponential" || word_ == "random";
  if (live == live_ && (sync == sync_ || !changes)) return targets_;
  sync_ = sync;
  live_ = live;
  if (word_.empty()) return targets_ = from_file(live);

  const auto count = static_cast<int>(live.size());
  targets_.assign(count, {});
  if (count == 1) return targets_;
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (word_ == "random") order = key_.fold(sync).shuffled(count);
  const int hop = word_ == "exponential" ? 1 << (sync % std::bit_width(static_cast<unsigned>(count - 1))) : 1;
  for (int i = 0; i < count; ++i) {
    std::vector<int>& own = targets_[order[i]];
    own.push_back(live[order[(i + hop) % count]]);
    if (word_ == "ring") own.push_back(live[(i + count - 1) % count]);
    sort_without_repeats(own);
  }
  return targets_;
}

}  // namespace skerry
