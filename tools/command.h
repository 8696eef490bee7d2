// What a command of the program is, and how it declares its arguments.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace toposc {

struct OptionUsage {
  std::vector<std::string> names;  // With their dashes.
  std::string value_name;          // Empty for a flag.
  std::vector<std::string> suggestions;
};

// Names are spelled "-o,--output". The variables that options are bound to must outlive the parse.
class Arguments {
 public:
  using Handler = std::function<void(const std::string& value)>;

  explicit Arguments(CLI::App& parser) : parser_(parser) {}

  // The heading under which --help lists the options declared from here on.
  void section(const std::string& heading) { section_ = heading; }

  void positional(const std::string& name, std::filesystem::path& value, const std::string& help);
  void flag(const std::string& names, bool& value, const std::string& help);
  void flag(const std::string& names, const std::function<void()>& action, const std::string& help);
  // An Error that the handler throws is reported as bad usage of the option.
  void option(const std::string& names, const std::string& value_name, const Handler& handler,
              const std::string& help);
  void repeatable(const std::string& names, const std::string& value_name, const Handler& handler,
                  const std::string& help);

  void required(const std::string& name);
  void at_most_one_of(std::initializer_list<std::string> names);
  // The values that a shell offers for the option.
  void suggest(const std::string& name, const auto& values) {
    suggestions_[name] = {std::begin(values), std::end(values)};
  }
  std::vector<OptionUsage> usage() const;

 private:
  CLI::App& parser_;
  std::string section_ = "Options";
  std::map<std::string, std::vector<std::string>> suggestions_;
};

int64_t parse_integer(const std::string& text, int64_t least, int64_t most = INT64_MAX);
double parse_real(const std::string& text);   // Finite, and not negative.
int64_t parse_size(const std::string& text);  // "64MiB", "1.5GB", "4096".

// Handlers that keep the value: as it is, or parsed as above.
template <typename T>
Arguments::Handler store(T& variable) {
  return [&variable](const std::string& text) { variable = text; };
}
template <typename T>
Arguments::Handler append_to(T& list) {
  return [&list](const std::string& text) { list.emplace_back(text); };
}
template <typename T>
Arguments::Handler store_integer(T& variable, int64_t least, int64_t most = INT64_MAX) {
  return [&variable, least, most](const std::string& text) { variable = parse_integer(text, least, most); };
}
template <typename T>
Arguments::Handler store_real(T& variable) {
  return [&variable](const std::string& text) { variable = parse_real(text); };
}

template <typename... Parts>
[[noreturn]] void fail_usage(const Parts&... parts) {
  throw Error(cat(parts...), {}, ExitStatus::BadUsage);
}

class Command {
 public:
  virtual ~Command() = default;
  virtual void declare(Arguments& arguments) = 0;
  // Results go to std::cout. A failure is a thrown Error, which carries the exit status.
  virtual void run() = 0;
};

struct CommandEntry {
  const char* name;
  const char* summary;
  std::unique_ptr<Command> (*make)();
};

std::vector<OptionUsage> options_of(const CommandEntry& command);

// The command that the arguments name, with its options filled in. Null after --help or --version.
std::unique_ptr<Command> parse_command_line(std::span<const CommandEntry> commands, std::string (*version)(),
                                            int argc, char** argv);

}  // namespace toposc
