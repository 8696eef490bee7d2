#include "planfile/plan_file.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "io/formats.h"
#include "runtime/plan_codec.h"

namespace toposc {
namespace {

constexpr std::string_view kPlanMagic = "TOPOSCPL";
constexpr size_t kPlanHeaderBytes = kPlanMagic.size() + sizeof(kPlanFormatVersion);
constexpr int64_t kPieceBytes = 1 << 20;

using ByteSink = std::function<void(std::span<const std::byte>)>;

void for_each_piece(const MappedFile& file, int64_t offset, int64_t size, const ByteSink& consume) {
  for (int64_t at = 0; at < size; at += kPieceBytes) {
    consume(file.tensor({DType::U8, {std::min(kPieceBytes, size - at)}}, offset + at, "").bytes());
  }
}

class Checksum {
 public:
  Checksum() { XXH3_64bits_reset(&state_); }
  void add(std::span<const std::byte> bytes) { XXH3_64bits_update(&state_, bytes.data(), bytes.size()); }
  uint64_t value() const { return XXH3_64bits_digest(&state_); }

 private:
  XXH3_state_t state_{};
};

template <typename Items>
Tensor to_section(const Items& items, DType dtype = DType::U8) {
  Tensor tensor({dtype, {std::ssize(items)}});
  std::ranges::copy(std::as_bytes(std::span(items)), tensor.data());
  return tensor;
}

template <typename Items>
Items from_section(const Tensor& tensor) {
  Items items(tensor.bytes().size() / sizeof(typename Items::value_type), {});
  std::ranges::copy(tensor.bytes(), reinterpret_cast<std::byte*>(items.data()));
  return items;
}

// A tensor with no elements that records a type: its shape is [0, the type's sizes...].
Tensor type_marker(Type type) {
  type.shape.insert(type.shape.begin(), 0);
  return Tensor(type);
}

Type marked_type(const Tensor& marker) {
  return {marker.dtype(), {marker.shape().begin() + 1, marker.shape().end()}};
}

// The buffer, the rank of the layout's shape, that shape, and three numbers for each digit.
Tensor encode_layout(int buffer, const Layout& layout) {
  std::vector<int64_t> numbers = {buffer, std::ssize(layout.shape)};
  numbers.insert(numbers.end(), layout.shape.begin(), layout.shape.end());
  for (const Layout::Digit& digit : layout.digits)
    numbers.insert(numbers.end(), {digit.extent, digit.stride, digit.axis});
  return to_section(numbers, DType::I64);
}

Layout decode_layout(const std::vector<int64_t>& numbers) {
  const int64_t digits_start = 2 + numbers.at(1);
  Layout layout{{numbers.begin() + 2, numbers.begin() + digits_start}, {}};
  for (size_t at = digits_start; at < numbers.size(); at += 3) {
    layout.digits.push_back({numbers[at], numbers.at(at + 1), static_cast<int>(numbers.at(at + 2))});
  }
  return layout;
}

}  // namespace

bool PlanFile::is_plan(const std::filesystem::path& path) {
  std::string start(kPlanMagic.size(), ' ');
  if (std::error_code ignored; std::filesystem::is_regular_file(path, ignored))
    std::ifstream(path).read(start.data(), std::ssize(start));
  return start == kPlanMagic || path.extension() == ".plan";
}

PlanFile::PlanFile(const std::filesystem::path& path) : file_(path) {
  if (!file_.text().starts_with(kPlanMagic))
    throw file_error(path, "expected a plan, as 'toposc build' writes one");
  uint64_t stored = 0;
  const size_t covered = file_.size() - sizeof(stored);
  std::memcpy(&stored, &file_.text()[covered], sizeof(stored));
  Checksum checksum;
  for_each_piece(file_, 0, static_cast<int64_t>(covered),
                 [&](std::span<const std::byte> piece) { checksum.add(piece); });
  if (covered < kPlanHeaderBytes || checksum.value() != stored) {
    throw file_error(path, "the plan is damaged or truncated: its checksum does not match; build it again");
  }
  std::memcpy(&version_, &file_.text()[kPlanMagic.size()], sizeof(version_));
  TensorFile content = read_safetensors(file_.part(kPlanHeaderBytes, covered - kPlanHeaderBytes));
  for (TensorFile::Entry& entry : content.entries) sections_[entry.name] = std::move(entry.load);
  notes_ = std::move(content.metadata);
}

Tensor PlanFile::section(const std::string& name) const {
  if (!sections_.contains(name)) throw file_error(file_.path(), cat("the plan has no '", name, "'"));
  return sections_.at(name)();
}

std::string PlanFile::note(const std::string& name) const {
  if (!notes_.contains(name)) throw file_error(file_.path(), cat("the plan has no '", name, "'"));
  return notes_.at(name);
}

std::shared_ptr<const SourceFile> PlanFile::source() const {
  return std::make_shared<SourceFile>(
      SourceFile{note("source"), from_section<std::string>(section("graph"))});
}

TensorFile PlanFile::variables() const {
  TensorFile variables;
  for (const auto& [key, load] : sections_) {
    const std::string name = key.substr(key.find('/') + 1);
    if (key.starts_with("variable/")) variables.entries.push_back({name, load});
    if (key.starts_with("zeros/"))
      variables.entries.push_back({name, [load = load] { return Tensor(marked_type(load())); }});
    if (!key.starts_with("packed/")) continue;
    variables.entries.push_back(
        {name, [this, name, load = load] {
           const auto numbers = from_section<std::vector<int64_t>>(section("layout/" + name));
           Tensor tensor(marked_type(load()));
           unpack(section(cat("weight/", numbers.at(0))).data(), decode_layout(numbers), tensor);
           return tensor;
         }});
  }
  return variables;
}

Plan PlanFile::plan() const {
  if (version_ != kPlanFormatVersion) {
    throw file_error(file_.path(),
                     cat("expected plan format ", kPlanFormatVersion, ", found ", version_,
                         "; rebuild it with 'toposc build ", file_.path().string(), " -o NEW.plan'"));
  }
  return decode_plan(section("plan").bytes());
}

std::vector<KernelCode> PlanFile::code() const {
  std::vector<KernelCode> code;
  for (const int64_t entry : from_section<std::vector<int64_t>>(section("entries"))) {
    code.push_back({from_section<std::vector<uint8_t>>(section(cat("code/", code.size()))), entry});
  }
  return code;
}

void PlanFile::read_weight(const Plan::Weight& weight, std::byte* destination) const {
  const Tensor stored = section(cat("weight/", weight.buffer));
  for_each_piece(file_, reinterpret_cast<const char*>(stored.data()) - file_.text().data(), stored.count(),
                 [&](std::span<const std::byte> piece) {
                   std::memcpy(destination, piece.data(), piece.size());
                   destination += piece.size();
                 });
}

PlanWriter::PlanWriter(const SourceFile& source, Metadata notes) : notes_(std::move(notes)) {
  notes_["source"] = std::filesystem::path(source.path).filename();
  sections_.push_back({"graph", to_section(source.text)});
}

void PlanWriter::add_plan(const Plan& plan, const std::vector<KernelCode>& code, const WeightFiller& fill) {
  sections_.push_back({"plan", to_section(encode_plan(plan))});
  std::vector<int64_t> entries;
  for (const KernelCode& kernel : code) {
    sections_.push_back({cat("code/", entries.size()), to_section(kernel.bytes)});
    entries.push_back(kernel.entry);
  }
  sections_.push_back({"entries", to_section(entries, DType::I64)});
  for (const Plan::Weight& weight : plan.weights) {
    sections_.push_back(
        {cat("weight/", weight.buffer), Tensor({DType::U8, {plan.buffers[weight.buffer].bytes}})});
    fill(weight, sections_.back().tensor.data());
  }
}

void PlanWriter::add_variable(const std::string& name, const Tensor& value) {
  const bool is_zero =
      std::ranges::all_of(value.bytes(), [](std::byte byte) { return byte == std::byte{0}; });
  sections_.push_back(
      {(is_zero ? "zeros/" : "variable/") + name, is_zero ? type_marker(value.type()) : value});
}

void PlanWriter::add_packed_variable(const std::string& name, const Type& type, int buffer,
                                     const Layout& layout) {
  sections_.push_back({"packed/" + name, type_marker(type)});
  sections_.push_back({"layout/" + name, encode_layout(buffer, layout)});
}

void PlanWriter::save(const std::filesystem::path& path) const {
  AtomicFile file(path);
  Checksum checksum;
  const ByteSink write = [&](std::span<const std::byte> bytes) {
    checksum.add(bytes);
    file.write(bytes);
  };
  write(std::as_bytes(std::span(kPlanMagic)));
  write(std::as_bytes(std::span(&kPlanFormatVersion, 1)));
  write_safetensors(write, sections_, notes_);
  const uint64_t digest = checksum.value();
  file.write(std::as_bytes(std::span(&digest, 1)));
  file.commit();
}

}  // namespace toposc
