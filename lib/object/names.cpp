#include "object/names.h"

#include <array>
#include <cctype>
#include <map>

namespace toposc::object {
namespace {

// ASCII letters and digits, with one underscore for each run of anything else between them.
std::string identifier(std::string_view text, std::string_view otherwise) {
  std::string name;
  for (const unsigned char byte : text) {
    if (std::isalnum(byte) != 0) {
      name += static_cast<char>(byte);
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
  }
  if (name.ends_with('_')) name.pop_back();
  return name.empty() ? std::string(otherwise) : name;
}

std::string in_capitals(std::string name) {
  for (char& letter : name) letter = static_cast<char>(std::toupper(letter));
  return name;
}

}  // namespace

Names::Names(std::string_view file_stem, const Plan& plan) : prefix_(identifier(file_stem, "model")) {
  if (std::isdigit(prefix_[0]) != 0) prefix_.insert(0, "model_");
  // In capitals, as macros have them: how many ports of that kind have asked for each name.
  std::map<std::pair<Port::Kind, std::string>, int> claims;
  for (const Plan::BoundPort& bound : plan.ports) {
    Port& port = ports_.emplace_back(bound.port);
    port.name = identifier(port.name, "tensor");
    while (const int earlier = claims[{port.kind, in_capitals(port.name)}]++)
      port.name += cat("_", earlier + 1);
  }
}

std::string Names::macro(std::string_view name) const { return in_capitals(cat(prefix_, "_", name)); }

std::string Names::parameter(size_t port) const {
  constexpr std::array kRoles = {"in_", "state_", "out_"};
  return kRoles[static_cast<size_t>(ports_[port].kind)] + ports_[port].name;
}

}  // namespace toposc::object
