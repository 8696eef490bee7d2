// The C identifiers of an object. Whatever the user's names are, these are valid and distinct.
#pragma once

#include "runtime/plan.h"

namespace toposc::object {

class Names {
 public:
  Names(std::string_view file_stem, const Plan& plan);

  const std::string& prefix() const { return prefix_; }
  std::string macro(std::string_view name) const;  // NET_NAME
  // These take an index in Plan::ports.
  std::string parameter(size_t port) const;  // in_image, out_logits, state_h
  std::string getter(size_t port) const { return cat(prefix_, "_get_", ports_[port].name); }
  std::string setter(size_t port) const { return cat(prefix_, "_set_", ports_[port].name); }

 private:
  std::string prefix_;
  std::vector<Port> ports_;  // Renamed.
};

}  // namespace toposc::object
