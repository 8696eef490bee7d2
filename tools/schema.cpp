#include "frontend/schema.h"

#include <iostream>

#include "commands.h"

namespace toposc {
namespace {

class SchemaCommand : public Command {
 public:
  void declare(Arguments& /*arguments*/) override {}
  void run() override { std::cout << graph_schema(); }
};

}  // namespace

std::unique_ptr<Command> make_schema_command() { return std::make_unique<SchemaCommand>(); }

}  // namespace toposc
