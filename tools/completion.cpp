#include <iostream>

#include "base/lists.h"
#include "commands.h"

namespace toposc {
namespace {

// Bash completes file names by itself whenever this offers nothing, unless that is switched off.
constexpr std::string_view kScriptStart = R"(# Written by 'toposc completion'.
_toposc() {
  local word=$2 previous=$3 options='' values=''
  if [[ $word == = ]]; then
    word=''
  elif [[ $previous == = ]]; then
    previous=${COMP_WORDS[COMP_CWORD - 2]}
  fi
  case $((COMP_CWORD > 1))${COMP_WORDS[1]} in
)";
constexpr std::string_view kScriptEnd = R"(  esac
  [[ -n $values || $word != -* ]] || values=$options
  [[ -z $values ]] || compopt +o default 2>/dev/null
  mapfile -t COMPREPLY < <(compgen -W "$values" -- "$word")
}
complete -o default -F _toposc toposc
)";

void print_case(const CommandEntry& command) {
  std::vector<std::string> names;
  std::cout << "    1" << command.name << ")\n      case $previous in\n";
  for (const OptionUsage& option : options_of(command)) {
    append(names, option.names);
    const bool takes_path = option.value_name.ends_with("FILE") || option.value_name == "DIR";
    if (option.value_name.empty() || takes_path) continue;
    std::cout << "        " << join(option.names, " | ") << ") values='" << join(option.suggestions, " ")
              << " ' ;;\n";
  }
  std::cout << "      esac\n      options='" << join(names, " ") << "'\n      ;;\n";
}

class CompletionCommand : public Command {
 public:
  void declare(Arguments& /*arguments*/) override {}

  void run() override {
    std::cout << kScriptStart << "    0*) values='";
    for (const CommandEntry& command : all_commands()) std::cout << command.name << ' ';
    std::cout << "--help --version' ;;\n";
    for (const CommandEntry& command : all_commands()) print_case(command);
    std::cout << kScriptEnd;
  }
};

}  // namespace

std::unique_ptr<Command> make_completion_command() { return std::make_unique<CompletionCommand>(); }

}  // namespace toposc
