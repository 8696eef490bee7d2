#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <sstream>
#include <string>

#include "base/error.h"
#include "base/tensor.h"

namespace toposc {

// A folder of a test's own, removed with all that is in it.
class Scratch {
 public:
  Scratch() {
    std::string pattern = std::filesystem::temp_directory_path() / "toposc-test-XXXXXX";
    ensure(mkdtemp(pattern.data()) != nullptr, "a temporary folder can be made");
    folder_ = pattern;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path operator/(const std::string& name) const { return folder_ / name; }

  std::filesystem::path write(const std::string& name, const std::string& content) const {
    std::ofstream(folder_ / name, std::ios::binary) << content;
    return folder_ / name;
  }
  std::string read(const std::string& name) const {
    std::ostringstream content;
    content << std::ifstream(folder_ / name, std::ios::binary).rdbuf();
    return content.str();
  }

 private:
  std::filesystem::path folder_;
};

inline Tensor tensor_of(const Type& type, const std::vector<double>& values) {
  Tensor tensor(type);
  for (int64_t i = 0; i < std::ssize(values); ++i) tensor.set(i, Scalar::real(type.dtype, values[i]));
  return tensor;
}

inline std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values(tensor.count());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = tensor.at(i).as_real();
  return values;
}

// "LINE:COLUMN: MESSAGE" for the Error that the action throws.
template <typename Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return cat(error.location.line, ":", error.location.column, ": ", error.what());
  }
  return "no error";
}

}  // namespace toposc

// NOLINTNEXTLINE(cppcoreguidelines-macro-usage): a failure should name the caller's line.
#define CHECK_CONTAINS(text, part)                                   \
  do {                                                               \
    const std::string& checked = (text);                             \
    CHECK_MESSAGE(checked.find(part) != std::string::npos, checked); \
  } while (false)
