#include "shell.h"

#include <doctest/doctest.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <thread>

#include "io/json.h"

namespace toposc {

pid_t Shell::start(const std::string& arguments, const std::string& launcher) const {
  const size_t command_end = std::min(arguments.find(' '), arguments.size());
  const std::string script =
      cat(R"(cd "$0" && GRAPHS="$1/graphs" TOPOSC="$2/toposc" && exec >stdout 2>stderr )", launcher,
          R"( "$TOPOSC" )", arguments.substr(0, command_end), " $TOPOSC_TEST_OPTIONS",
          arguments.substr(command_end));
  std::array<std::string, 6> words = {"sh", "-c", script, folder(), TOPOSC_SOURCE_DIR, TOPOSC_BINARY_DIR};
  std::array<char*, words.size() + 1> argv{};
  for (size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();
  pid_t process = 0;
  REQUIRE(posix_spawnp(&process, "sh", nullptr, nullptr, argv.data(), environ) == 0);
  return process;
}

Outcome Shell::wait(pid_t process) const {
  int status = 0;
  waitpid(process, &status, 0);
  return {WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status), read("stdout"), read("stderr")};
}

void Shell::wait_for_file(const std::string& name) const {
  for (int waited = 0; waited < 60'000 && !std::filesystem::exists(*this / name); ++waited)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

std::string Shell::succeed(const std::string& arguments) const {
  const Outcome outcome = toposc(arguments);
  REQUIRE_MESSAGE(outcome.status == 0, cat(arguments, "\n", outcome.err));
  return outcome.out;
}

std::string Shell::refuse(const std::string& arguments, int status) const {
  const Outcome outcome = toposc(arguments);
  CHECK_MESSAGE(outcome.status == status, cat(arguments, "\n", outcome.err));
  return outcome.err;
}

std::map<std::string, Numbers> Shell::load(const std::string& name) const {
  std::map<std::string, Numbers> tensors;
  for (const TensorFile::Entry& entry : open_tensor_file(*this / name).entries)
    tensors[entry.name] = values_of(entry.load());
  return tensors;
}

Numbers Shell::logged(const std::string& name, const std::string& key) const {
  std::istringstream lines(read(name));
  Numbers values;
  for (std::string line; std::getline(lines, line);) {
    const JsonDocument document(std::make_shared<SourceFile>(SourceFile{name, line}));
    if (const Json* value = document.root().find(key)) values.push_back(document.real(*value));
  }
  return values;
}

bool are_close(const Numbers& a, const Numbers& b, double tolerance) {
  return std::ranges::equal(
      a, b, [&](double x, double y) { return std::abs(x - y) <= tolerance * (1 + std::abs(y)); });
}

}  // namespace toposc
