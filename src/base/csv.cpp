#include "base/csv.hpp"

#include <algorithm>
#include <regex>

#include "base/strings.hpp"
#include "base/unicode.hpp"

namespace skerry {
namespace {

std::vector<std::string> split_cells(std::string_view line, char separator) {
  std::vector<std::string> cells(1);
  bool quoted = false;
  for (const char letter : line) {
    if (letter == '"') {
      quoted = !quoted;
    } else if (letter == separator && !quoted) {
      cells.emplace_back();
    } else {
      cells.back() += letter;
    }
  }
  for (std::string& cell : cells) cell = std::string(trim(cell));
  return cells;
}

}  // namespace

std::vector<CsvRow> parse_csv(std::string_view bytes, const std::string& source) {
  static const std::regex decimal_comma(R"((0,\d{1,20}|\d{1,20},(\d{1,2}|\d{4,20}))( ?[a-zA-Z/]{1,10})?)");
  // A spreadsheet's #N/A or #REF! is no comment, and its row must not vanish.
  static const std::regex error_cell(R"(^\s*#(N/A|[A-Z/0]{3,7}[!?])\s*[,;\t])");
  const std::string text = normalize_text(bytes, source);
  std::vector<std::pair<int, std::string_view>> lines;
  int number = 0;
  // A line is not trimmed, since a tab at its start stands for an empty cell.
  for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find('\n', start), text.size());
    const std::string_view line = std::string_view(text).substr(start, end - start);
    ++number;
    const bool is_comment =
        trim(line).starts_with('#') && !std::regex_search(line.begin(), line.end(), error_cell);
    if (line.find_first_not_of(",;\t\" ") != std::string::npos && !is_comment)
      lines.emplace_back(number, line);
  }
  const char separator = std::ranges::max({'\t', ';', ','}, {}, [&](char sign) {
    return std::ranges::count_if(lines,
                                 [&](const auto& line) { return split_cells(line.second, sign).size() > 1; });
  });
  std::vector<CsvRow> rows;
  for (const auto& [line_number, line] : lines) {
    CsvRow& row = rows.emplace_back(concat(source, ":", line_number), split_cells(line, separator));
    while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
    for (std::string& cell : row.cells) {
      if (std::regex_match(cell, decimal_comma)) std::ranges::replace(cell, ',', '.');
    }
  }
  return rows;
}

}  // namespace skerry
