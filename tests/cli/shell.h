// Runs the program as a user would, in a folder of the test's own.
#pragma once

#include <sys/types.h>

#include <map>

#include "io/tensor_file.h"
#include "scratch.h"

namespace toposc {

using Numbers = std::vector<double>;

struct Outcome {
  int status = 0;  // As a shell gives it: 128 + N after signal N.
  std::string out;
  std::string err;
};

class Shell : public Scratch {
 public:
  // The arguments go through sh, in which $GRAPHS is the folder of examples. $TOPOSC_TEST_OPTIONS, such as
  // "--device vulkan", goes before their own.
  // `launcher` goes before the program, which is $TOPOSC.
  pid_t start(const std::string& arguments, const std::string& launcher = "") const;
  Outcome wait(pid_t process) const;
  Outcome toposc(const std::string& arguments) const { return wait(start(arguments)); }

  // Gives up after a minute.
  void wait_for_file(const std::string& name) const;

  // Requires success, and gives standard output.
  std::string succeed(const std::string& arguments) const;
  // Checks the status, and gives standard error.
  std::string refuse(const std::string& arguments, int status = 1) const;

  void save(const std::string& name, const std::vector<NamedTensor>& tensors) const {
    save_tensors(*this / name, tensors);
  }
  std::map<std::string, Numbers> load(const std::string& name) const;
  // One key's value in each line of a log that has it.
  Numbers logged(const std::string& name, const std::string& key) const;
};

bool are_close(const Numbers& a, const Numbers& b, double tolerance = 1e-5);

}  // namespace toposc
