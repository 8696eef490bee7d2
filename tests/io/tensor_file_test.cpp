#include "io/tensor_file.h"

#include <doctest/doctest.h>

#include <random>

#include "io/convert.h"
#include "io/file.h"
#include "scratch.h"

namespace toposc {
namespace {

using namespace std::string_literals;

std::string npy_bytes(const std::string& dict, const std::string& data) {
  return "\x93NUMPY\1\0"s + static_cast<char>(dict.size()) + '\0' + dict + data;
}

std::string safetensors_bytes(const std::string& header, const std::string& data) {
  return static_cast<char>(header.size()) + std::string(7, '\0') + header + data;
}

std::map<std::string, Tensor> load_all(const std::filesystem::path& path) {
  std::map<std::string, Tensor> tensors;
  for (const TensorFile::Entry& entry : open_tensor_file(path).entries) tensors[entry.name] = entry.load();
  return tensors;
}

std::vector<NamedTensor> one_of_each_kind() {
  std::vector<NamedTensor> tensors = {{"a \"scalar\"/é", tensor_of({DType::F32, {}}, {7})},
                                      {"empty", Tensor({DType::I64, {0, 3}})}};
  for (int i = 0; i < kDTypeCount; ++i) {
    tensors.push_back({cat(static_cast<DType>(i)), tensor_of({static_cast<DType>(i), {3, 1}}, {0, 1, 5})});
  }
  return tensors;
}

TEST_CASE("every dtype survives saving and loading") {
  const Scratch scratch;
  for (const std::string name : {"t.safetensors", "t.npz"}) {
    save_tensors(scratch / name, one_of_each_kind());
    const auto loaded = load_all(scratch / name);
    for (const auto& [key, tensor] : one_of_each_kind()) {
      const bool widens = name == "t.npz" && tensor.dtype() == DType::BF16;
      CHECK(loaded.at(key).type() == Type{widens ? DType::F32 : tensor.dtype(), tensor.shape()});
      CHECK(values_of(loaded.at(key)) == values_of(tensor));
    }
  }
  save_tensors(scratch / "t.npy", std::vector<NamedTensor>{{"x", tensor_of({DType::F16, {2}}, {1, 2})}});
  CHECK(values_of(load_all(scratch / "t.npy").at("")) == std::vector<double>{1, 2});
}

TEST_CASE("a big-endian array in Fortran order reads as the same matrix") {
  const Scratch scratch;
  const auto path = scratch.write(
      "t.npy",
      npy_bytes("{'descr': '>i2', 'fortran_order': True, 'shape': (2L, 3L), }", "\0\1\0\4\0\2\0\5\0\3\1\6"s));
  CHECK(values_of(load_all(path).at("")) == std::vector<double>{1, 2, 3, 4, 5, 262});
}

TEST_CASE("a compressed archive reads as a plain one") {
  CHECK(values_of(load_all(TOPOSC_SOURCE_DIR "/tests/io/compressed.npz").at("x")) ==
        std::vector<double>{0, 1, 2, 3, 4, 5});
}

TEST_CASE("safetensors may be unaligned, sharded, and hold dtypes that nothing asks for") {
  const Scratch scratch;
  scratch.write("1.safetensors",
                safetensors_bytes(R"({"odd":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[0,1]},)"
                                  R"("x":{"dtype":"I32","shape":[],"data_offsets":[1,5]}})",
                                  "\0\7\0\0\0"s));
  save_safetensors(scratch / "2.safetensors",
                   std::vector<NamedTensor>{{"y", tensor_of({DType::F32, {}}, {8})}});
  const TensorFile file = open_tensor_file(scratch.write(
      "index.json",
      R"({"weight_map": {"x": "1.safetensors", "odd": "1.safetensors", "y": "2.safetensors"}})"));
  REQUIRE(file.entries.size() == 3);
  CHECK_CONTAINS(error_of(file.entries[0].load), "'odd' has the dtype F8_E4M3");
  CHECK(values_of(file.entries[1].load()) == std::vector<double>{7});
  CHECK(values_of(file.entries[2].load()) == std::vector<double>{8});
  const auto escaping = scratch.write("index.json", R"({"weight_map": {"x": "../1.safetensors"}})");
  CHECK_CONTAINS(error_of([&] { open_tensor_file(escaping); }), "beside this one");
}

TEST_CASE("a file cut short anywhere is refused, and one damaged anywhere is read or refused") {
  const Scratch scratch;
  std::mt19937 random(1);
  for (const std::string name : {"t.safetensors", "t.npy", "t.npz"}) {
    save_tensors(scratch / name,
                 std::vector<NamedTensor>{{"x", tensor_of({DType::F32, {2, 2}}, {1, 2, 3, 4})}});
    const std::string whole = scratch.read(name);
    for (size_t size = 0; size + 8 < whole.size(); ++size) {
      CHECK_THROWS_AS(load_all(scratch.write(name, whole.substr(0, size))), Error);
    }
    for (int trial = 0; trial < 500; ++trial) {
      std::string damaged = whole;
      for (int i = 0; i <= trial % 3; ++i) damaged[random() % whole.size()] = static_cast<char>(random());
      CHECK_NOTHROW(error_of([&] {
        for (const auto& [key, tensor] : load_all(scratch.write(name, damaged))) values_of(tensor);
      }));
    }
  }
}

TEST_CASE("integers convert only to dtypes that hold them") {
  const auto verdict = [](DType from, double value, DType to) {
    return error_of([&] { check_convertible(tensor_of({from, {2}}, {0, value}), to, "x"); });
  };
  CHECK(verdict(DType::I64, 255, DType::U8) == "no error");
  CHECK(verdict(DType::F64, 0.1, DType::F16) == "no error");
  CHECK_CONTAINS(verdict(DType::I64, 256, DType::U8), "element 1 is 256");
  CHECK_CONTAINS(verdict(DType::I8, -1, DType::U8), "element 1 is -1");
  CHECK_CONTAINS(verdict(DType::I32, 16777217, DType::F32), "cannot hold");
  CHECK(verdict(DType::I32, 16777218, DType::F32) == "no error");
  CHECK_CONTAINS(verdict(DType::I32, -16777217, DType::F32), "cannot hold");
  CHECK_CONTAINS(verdict(DType::U64, 0x1p63, DType::I64), "cannot hold");
  CHECK_CONTAINS(verdict(DType::I64, 16777217, DType::F32), "cannot hold");
  CHECK_CONTAINS(verdict(DType::U64, 16777217, DType::F32), "cannot hold");
  CHECK_CONTAINS(verdict(DType::U8, 2, DType::Bool), "cannot hold");
  CHECK_CONTAINS(verdict(DType::F32, 1, DType::I64), "floats convert only to floats");
  for (const NamedTensor& named : one_of_each_kind()) {
    for (const DType to : {DType::F32, DType::I64, DType::F16}) {
      CHECK(values_of(converted(named.tensor, to)) == values_of(named.tensor));
    }
  }
}

TEST_CASE("a write that is not committed leaves the old file and nothing else") {
  const Scratch scratch;
  const auto path = scratch.write("kept", "old");
  AtomicFile(path).write("new");
  CHECK(scratch.read("kept") == "old");
  CHECK(std::distance(std::filesystem::directory_iterator(scratch.folder()), {}) == 1);
  std::filesystem::create_symlink("kept", scratch / "link");
  write_file(scratch / "link", "new");
  CHECK(scratch.read("kept") == "new");
  CHECK_CONTAINS(error_of([&] { check_writable(scratch / "absent/file"); }), "No such file");
}

}  // namespace
}  // namespace toposc
