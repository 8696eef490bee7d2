// ONNX's own tests, from Debian's libonnx-testdata.
#include <doctest/doctest.h>

#include <algorithm>

#include "io/file.h"
#include "models.h"
#include "onnx/tensor_reader.h"

namespace toposc::onnx {
namespace {

namespace fs = std::filesystem;

template <typename Message>
Message parsed(const fs::path& path) {
  Message message;
  REQUIRE(message.ParseFromString(read_file(path, INT32_MAX)));
  return message;
}

class StandardCase {
 public:
  explicit StandardCase(const fs::path& folder)
      : folder_(folder), reader_(MappedFile(folder / "model.onnx")) {
    model_.message = parsed<::onnx::ModelProto>(folder / "model.onnx");
    for (const InputDef& input : read_model(folder / "model.onnx").graph.inputs) names_.push_back(input.name);
  }

  // Shapes are static, so a case that is refused is tried again with its later inputs as constants.
  std::optional<Imported> imported() {
    for (size_t first = names_.size();; --first) {
      try {
        return model_.imported();
      } catch (const Error& error) {
        if (first == 0 || std::string(error.what()).find("must be a constant") == std::string::npos)
          return {};
      }
      model_.weight(names_[first - 1], tensor("input", first - 1));
    }
  }

  std::string mismatch(const Imported& imported) {
    Tensors inputs;
    for (size_t i = 0; i < names_.size(); ++i) inputs[names_[i]] = tensor("input", i);
    const std::vector<Tensor> outputs = run(imported, inputs);
    std::string found;
    for (size_t i = 0; i < outputs.size(); ++i) {
      found += difference(outputs[i], tensor("output", i), is_narrow_float(outputs[i].dtype()) ? 1e-2 : 1e-3);
    }
    return found;
  }

 private:
  Tensor tensor(std::string_view kind, size_t index) {
    return std::get<Tensor>(reader_.read(
        parsed<::onnx::TensorProto>(folder_ / "test_data_set_0" / cat(kind, "_", index, ".pb"))));
  }

  fs::path folder_;
  TensorReader reader_;
  TestModel model_;
  Strings names_;
};

// Their expected values are drawn at random, or are ones that later releases of ONNX corrected.
bool is_left_out(const std::string& name) {
  const Strings parts{"bernoulli", "training_dropout", "BFLOAT16"};
  return std::ranges::any_of(parts,
                             [&](const std::string& part) { return name.find(part) != std::string::npos; });
}

bool has_tensor_inputs(const fs::path& folder) {
  return std::ranges::all_of(read_model(folder / "model.onnx").graph.inputs, [](const InputDef& input) {
    return std::holds_alternative<DType>(input.dtype);
  });
}

int count_right(const std::string& suite) {
  int right = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(fs::path(ONNX_TEST_DATA) / suite)) {
    const std::string name = entry.path().filename();
    if (is_left_out(name) || !has_tensor_inputs(entry.path())) continue;
    CAPTURE(name);
    StandardCase test(entry.path());
    const std::optional<Imported> imported = test.imported();
    if (!imported) continue;
    const std::string mismatch = test.mismatch(*imported);
    CHECK(mismatch == "");
    right += mismatch.empty() ? 1 : 0;
  }
  return right;
}

TEST_CASE("each of ONNX's operator tests is right or refused") { CHECK(count_right("node") >= 840); }

TEST_CASE("each of ONNX's small models is right or refused") { CHECK(count_right("simple") >= 14); }

}  // namespace
}  // namespace toposc::onnx
