// Installs into a folder of the test's own, and uses only what is there.
#include "io/tensor_file.h"
#include "process.h"

namespace toposc {
namespace {

class Installation : public Workshop {
 public:
  Installation() { output_of(R"(cmake --install "$BUILD" --prefix "$PWD/first" && mv first "a prefix")"); }

  std::string use(const std::string& script) const {
    return output_of(
        R"sh(prefix="$PWD/a prefix"; PATH=$prefix/bin:/usr/bin:/bin; ln -sfn "$prefix"/share/toposc/* .
                          libraries=$(dirname "$(find "$prefix" -name libtoposc.so)"); )sh" +
        script);
  }
};

const Installation& installation() {
  static const Installation kOnce;
  return kOnce;
}

double last_number(const std::string& text) { return std::stod(text.substr(text.rfind(' '))); }

TEST_CASE("the installed program plans, runs and trains an example, wherever it has been moved") {
  const Installation& installed = installation();
  CHECK_CONTAINS(installed.use("toposc --version"), "\nLLVM 19.");
  CHECK_CONTAINS(installed.use("toposc plan graphs/lenet.json --train --json"), "total_bytes");
  CHECK(last_number(installed.use(R"(toposc train graphs/moons.json --no-cache -o w.safetensors
                                     toposc run graphs/moons.json --weights w.safetensors)")) > 0.95);
  installed.use(R"(toposc schema | cmp - graph.schema.json
                   ls "$prefix"/share/man/{man1/toposc.1,man7/toposc-graph.7})");
}

TEST_CASE("the C examples build with find_package and with pkg-config") {
  const Installation& installed = installation();
  installed.use(R"(toposc build graphs/moons.json --train -o moons.plan
                   cmake -S "$prefix/share/toposc/tools/examples" -B examples -G Ninja -DCMAKE_PREFIX_PATH="$prefix"
                   cmake --build examples)");
  CHECK(last_number(installed.use("examples/with_library moons.plan 300")) > 0.95);
  CHECK(installed.use("head -c 200704 /dev/zero | examples/with_object | uniq") == "0 0\n");
  CHECK(last_number(installed.use(R"(export PKG_CONFIG_PATH=$libraries/pkgconfig LD_LIBRARY_PATH=$libraries
    pkg-config --cflags --libs toposc |
      xargs gcc -std=c99 -Wall -Wextra -pedantic -Werror -fsanitize=address tools/examples/with_library.c
    ./a.out moons.plan 300)")) > 0.95);
}

TEST_CASE("the Python example trains on NumPy's arrays as the program does") {
  const Installation& installed = installation();
  installed.use(R"(export LD_LIBRARY_PATH=$libraries
    python3 -c 'import numpy as np; np.savez("batch.npz", image=np.random.default_rng(1).random((64, 784), "f4"), label=np.arange(64) % 10)'
    toposc build graphs/mlp.json --train --optimizer sgd -o mlp.plan
    toposc train mlp.plan --input batch.npz --steps 5 -o wanted.safetensors
    tools/examples/with_numpy.py mlp.plan 5 batch.npz found.npz)");
  std::map<std::string, std::vector<double>> found;
  for (const TensorFile::Entry& entry : open_tensor_file(installed / "found.npz").entries)
    found[entry.name] = values_of(entry.load());
  for (const TensorFile::Entry& entry : open_tensor_file(installed / "wanted.safetensors").entries) {
    CHECK_MESSAGE(std::ranges::equal(found[entry.name], values_of(entry.load()),
                                     [](double a, double b) { return std::abs(a - b) < 1e-6; }),
                  entry.name);
  }
}

TEST_CASE("the library exports only the C API, and holds no compiler") {
  const Installation& installed = installation();
  CHECK(
      installed.use(R"(nm -D --defined-only "$libraries/libtoposc.so" | grep -v ' T toposc_' | cut -c18-)") ==
      "A TOPOSC_0\n");
  CHECK_CONTAINS(installed.use(R"(readelf -d "$libraries/libtoposc.so")"), "soname: [libtoposc.so.0]");
  CHECK(installed.use(R"({ ldd "$libraries/libtoposc.so"; nm -C "$libraries/libtoposc.so"; } |
                         grep -E 'LLVM|llvm::|toposc::(loop|expr|tensor|lang)::|to_spirv' || true)") == "");
}

TEST_CASE("Bash completes commands, options and their values") {
  const auto offers = [](const std::string& words) {
    return installation().use(
        cat(R"(. "$prefix/share/bash-completion/completions/toposc"; COMP_WORDS=(toposc )", words,
            R"(); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
      _toposc toposc "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}" || true; echo -n "${COMPREPLY[@]}")"));
  };
  CHECK(offers("b") == "build bench");
  CHECK(offers("build m.json --em") == "--emit");
  CHECK(offers("run --em") == "");
  CHECK(offers("train --optimizer adam") == "adam adamw");
  CHECK(offers("plan --device = v") == "vulkan");
  CHECK(offers("run --input ''") == "");
}

}  // namespace
}  // namespace toposc
