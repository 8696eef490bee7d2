// A benchmark of the arena packer: toposc-pack IN.csv OUT.csv adds an `offset` to each row of
// `id,lower,upper,size`. A buffer is live from `lower` up to, but not including, `upper`.
#include <algorithm>
#include <iostream>

#include "io/file.h"
#include "plan/packer.h"

namespace toposc {
namespace {

constexpr std::string_view kHeader = "id,lower,upper,size";
constexpr int64_t kMaxFileBytes = int64_t{1} << 28;
constexpr int64_t kMaxTotalBytes = int64_t{1} << 60;

std::vector<std::string> read_rows(const std::string& path) {
  std::string text = read_file(path, kMaxFileBytes);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  std::ranges::replace(text, '\r', '\n');
  std::istringstream lines(text);
  std::vector<std::string> rows;
  for (std::string line; std::getline(lines, line);) {
    if (!line.empty()) rows.push_back(line);
  }
  if (rows.empty() || rows.front() != kHeader) fail(path, ": expected the header ", kHeader);
  rows.erase(rows.begin());
  return rows;
}

Lifetime parse_row(const std::string& row) {
  std::istringstream fields(row.substr(row.find(',') + 1));
  int64_t lower = 0;
  int64_t upper = 0;
  int64_t size = 0;
  char comma = 0;
  char other_comma = 0;
  fields >> lower >> comma >> upper >> other_comma >> size;
  if (!fields || !fields.eof() || comma != ',' || other_comma != ',' || lower >= upper || size < 0) {
    fail("expected an id and integers with lower < upper and size >= 0, found: ", printable(row));
  }
  return {lower, upper - 1, size};
}

void pack_file(const std::string& input, const std::string& output) {
  const std::vector<std::string> rows = read_rows(input);
  std::vector<Lifetime> buffers;
  int64_t room = kMaxTotalBytes;
  for (const std::string& row : rows) {
    buffers.push_back(parse_row(row));
    room -= buffers.back().bytes;
    if (room < 0) fail("the sizes add up to more than ", kMaxTotalBytes);
  }
  const Packing packing = pack_buffers(buffers, PackingEffort::Thorough);
  std::ostringstream table;
  table << kHeader << ",offset\n";
  for (size_t i = 0; i < rows.size(); ++i) table << rows[i] << ',' << packing.offsets[i] << '\n';
  write_file(output, table.str());
  std::cerr << packing.height << " bytes, " << packing.height - packing.lower_bound << " above the bound\n";
}

}  // namespace
}  // namespace toposc

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: toposc-pack IN.csv OUT.csv\n";
    return static_cast<int>(toposc::ExitStatus::BadUsage);
  }
  try {
    toposc::pack_file(argv[1], argv[2]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return static_cast<int>(toposc::ExitStatus::Failed);
  }
}
