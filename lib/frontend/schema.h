#pragma once

#include <string>

namespace toposc {

// A JSON Schema of the graph file, for editors, made from the parser's tables of keys and the op records.
std::string graph_schema();

}  // namespace toposc
