#include "command.h"

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>
#include <iostream>
#include <optional>

#include "base/suggest.h"

namespace toposc {
namespace {

// Gives what follows the number, or nothing if the text does not start with one.
template <typename Number>
std::optional<std::string_view> read_number(const std::string& text, Number& number) {
  const char* const end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, number);
  if (error != std::errc()) return std::nullopt;
  return std::string_view(rest, end);
}

[[noreturn]] void reject_extra(const CLI::App& app, const std::string& argument) {
  std::vector<std::string> known;
  for (const CLI::App* command : app.get_subcommands({})) known.push_back(command->get_name());
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
  }
  const bool is_root = app.get_parent() == nullptr;
  const char* what = is_root ? "unknown command" : "unexpected argument";
  fail_usage(argument.starts_with('-') ? "unknown option" : what, " '", argument, "'",
             did_you_mean(argument, known), "\nsee 'toposc ", is_root ? "" : app.get_name() + " ", "--help'");
}

// Leaves out which options exclude each other: breaking that rule says so.
class BriefFormatter : public CLI::Formatter {
 public:
  BriefFormatter() {
    column_width(32);
    label("SUBCOMMAND", "COMMAND");
  }

  std::string make_option_opts(const CLI::Option* option) const override {
    if (option->get_type_size() == 0 || !option->nonpositional()) return "";
    return cat(" ", option->get_type_name(), option->get_required() ? " (required)" : "");
  }
};

}  // namespace

void Arguments::positional(const std::string& name, std::filesystem::path& value, const std::string& help) {
  parser_.add_option_function<std::string>(name, store(value), help)->required()->type_name("");
}

void Arguments::flag(const std::string& names, bool& value, const std::string& help) {
  flag(names, [&value] { value = true; }, help);
}

void Arguments::flag(const std::string& names, const std::function<void()>& action, const std::string& help) {
  parser_.add_flag_callback(names, action, help)->group(section_);
}

void Arguments::repeatable(const std::string& names, const std::string& value_name, const Handler& handler,
                           const std::string& help) {
  const auto handle_all = [handler, name = names.substr(names.find(',') + 1)](const CLI::results_t& values) {
    try {
      for (const std::string& value : values) handler(value);
    } catch (const Error& error) {
      fail_usage(name, ": ", error.what());
    }
    return true;
  };
  parser_.add_option(names, handle_all, help)->type_name(value_name)->group(section_)->take_all();
}

void Arguments::option(const std::string& names, const std::string& value_name, const Handler& handler,
                       const std::string& help) {
  repeatable(names, value_name, handler, help);
  parser_.get_options().back()->take_last();
}

void Arguments::required(const std::string& name) { parser_.get_option(name)->required(); }

void Arguments::at_most_one_of(std::initializer_list<std::string> names) {
  for (const auto* first = names.begin(); first != names.end(); ++first) {
    for (const auto* second = first + 1; second != names.end(); ++second) {
      parser_.get_option(*first)->excludes(parser_.get_option(*second));
    }
  }
}

std::vector<OptionUsage> Arguments::usage() const {
  std::vector<OptionUsage> options;
  for (const CLI::Option* option : parser_.get_options()) {
    if (!option->nonpositional()) continue;
    OptionUsage& usage = options.emplace_back();
    for (const std::string& name : option->get_snames()) usage.names.push_back("-" + name);
    for (const std::string& name : option->get_lnames()) usage.names.push_back("--" + name);
    if (option->get_expected_min() > 0) usage.value_name = option->get_type_name();
    if (suggestions_.contains(usage.names.back())) usage.suggestions = suggestions_.at(usage.names.back());
  }
  return options;
}

std::vector<OptionUsage> options_of(const CommandEntry& command) {
  CLI::App parser;
  Arguments arguments(parser);
  command.make()->declare(arguments);
  return arguments.usage();
}

int64_t parse_integer(const std::string& text, int64_t least, int64_t most) {
  int64_t number = 0;
  if (read_number(text, number) != "" || number < least || number > most) {
    fail("expected an integer from ", least, most == INT64_MAX ? " up" : cat(" to ", most), ", found '", text,
         "'");
  }
  return number;
}

double parse_real(const std::string& text) {
  double number = 0;
  if (read_number(text, number) != "" || !std::isfinite(number) || number < 0) {
    fail("expected a number from 0 up, found '", text, "'");
  }
  return number;
}

int64_t parse_size(const std::string& text) {
  static const std::map<std::string, double> kUnits = {
      {"", 1},      {"b", 1},        {"kb", 1e3},     {"mb", 1e6},     {"gb", 1e9},
      {"tb", 1e12}, {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  double amount = 0;
  std::string unit;
  for (const unsigned char letter : read_number(text, amount).value_or("?")) {
    if (letter != ' ') unit += static_cast<char>(std::tolower(letter));
  }
  const double bytes = kUnits.contains(unit) ? amount * kUnits.at(unit) : 0;
  if (std::isnan(bytes) || bytes < 1 || bytes > 0x1p62)
    fail("expected a size such as 64MiB, 1.5GB or 4096, found '", text, "'");
  return static_cast<int64_t>(bytes + 1e-3);  // 8.2MB is a hair under 8200000 as a double.
}

std::unique_ptr<Command> parse_command_line(std::span<const CommandEntry> commands, std::string (*version)(),
                                            int argc, char** argv) {
  CLI::App app("Compiles a model graph to a plan whose memory is known to the byte, and runs or trains it.",
               "toposc");
  app.set_version_flag("--version", version, "Print the version, with those of LLVM and the file formats");
  app.allow_extras()->require_subcommand(0, 1);
  app.formatter(std::make_shared<BriefFormatter>());
  std::unique_ptr<Command> chosen;
  for (const CommandEntry& entry : commands) {
    CLI::App* parser = app.add_subcommand(entry.name, entry.summary)->group("Commands");
    if (argc < 2 || std::string_view(argv[1]) != entry.name) continue;
    chosen = entry.make();
    Arguments arguments(*parser);
    chosen->declare(arguments);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return nullptr;
  } catch (const CLI::ParseError& error) {
    fail_usage(error.what(), "\nsee 'toposc ", chosen ? cat(argv[1], " ") : "", "--help'");
  }
  for (const std::string& extra : app.remaining(/*recurse=*/true)) {
    if (extra != "--") reject_extra(chosen ? *app.get_subcommand(argv[1]) : app, extra);
  }
  if (!chosen) fail_usage("expected a command\n", app.help());
  return chosen;
}

}  // namespace toposc
