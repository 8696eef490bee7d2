#include "test_kernel.h"

#include <doctest/doctest.h>

#include <cstdlib>

#include "driver/vulkan_backend.h"
#include "io/file.h"
#include "scratch.h"
#include "vulkan/runs.h"
#include "vulkan/spirv.h"

namespace toposc::testing {
namespace {

int scalar_accesses_in(const loop::Function& function, const loop::Block& block,
                       const std::unordered_map<loop::Value, vulkan::Run>& runs) {
  int count = 0;
  for (const loop::Value value : block) {
    const loop::Instruction& instruction = function.instructions[value];
    const bool is_shared_store = instruction.opcode == loop::Opcode::Store &&
                                 function.memories[instruction.memory].kind == loop::Memory::Kind::Shared;
    const bool is_access =
        instruction.opcode == loop::Opcode::Load || instruction.opcode == loop::Opcode::Store;
    count += int{is_access && !is_shared_store && !runs.contains(value)};
    for (const loop::Block& inner : instruction.blocks) count += scalar_accesses_in(function, inner, runs);
  }
  return count;
}

}  // namespace

TestKernel::TestKernel(std::vector<expr::Axis> axes) {
  kernel_.variants.push_back({algebra().truth(true), {std::move(axes)}});
}

expr::Expr TestKernel::load(const Tensor& tensor, expr::Index address) {
  return algebra().load(add_argument(tensor, false), tensor.dtype(), {address});
}

Tensor TestKernel::store(int64_t count, expr::Index address, expr::Expr value) {
  const Tensor result({algebra()[value].dtype, {count}});
  nest().stores.push_back({add_argument(result, true), {address}, value});
  return result;
}

expr::Expr TestKernel::reduce(ScalarOp op, expr::Expr body) {
  nest().reductions.push_back({op, body});
  return algebra().reduced(static_cast<int>(nest().reductions.size()) - 1, algebra()[body].dtype);
}

void TestKernel::compile(const kernels::GpuTarget& target) {
  function_ = kernels::generate_gpu(kernel_, target);
  schedule_ = kernels::describe_gpu_schedule(kernel_, target);
  const KernelCode code = vulkan::to_spirv(function_);
  const Scratch scratch;
  write_file(scratch / "kernel.spv", std::string(code.bytes.begin(), code.bytes.end()));
  // Debian 12's is older than cooperative matrices.
  if (function_.matrices.rows != 0 && std::getenv("TOPOSC_TEST_MATRICES") == nullptr) return;
  REQUIRE(std::system(cat("spirv-val --target-env vulkan1.3 ", scratch / "kernel.spv").c_str()) == 0);
}

void TestKernel::run(const kernels::GpuTarget& target) {
  compile(target);
  Plan plan;
  plan.launches.push_back({.tasks = kernels::gpu_launch_shape(kernel_, target).tasks});
  int64_t& end = plan.space_bytes[static_cast<size_t>(Space::State)];
  for (int i = 0; i < std::ssize(tensors_); ++i) {
    const Type& type = tensors_[i].type();
    plan.buffers.push_back({.space = Space::State, .type = type, .offset = end, .bytes = type.bytes()});
    plan.ports.push_back({{"", Port::Kind::State, type}, i});
    plan.launches[0].arguments.push_back({i, true, kernel_.arguments[i].written});
    end += round_up(type.bytes(), vulkan::kBufferAlignment);
  }
  const auto session = gpu::open_session(plan, {vulkan::to_spirv(function_)}, {}, {.use_cache = false});
  for (size_t i = 0; i < tensors_.size(); ++i) {
    if (!kernel_.arguments[i].written) session->write(i, tensors_[i]);
  }
  session->step();
  for (size_t i = 0; i < tensors_.size(); ++i) {
    if (kernel_.arguments[i].written) pack(session->read(i), {}, tensors_[i].data());
  }
}

void TestKernel::run_choices(const kernels::GpuTarget& target, int most, const std::function<void()>& check) {
  const int choices = kernels::gpu_choice_count(kernel_, target);
  const int count = std::min(choices, most);
  for (int i = 0; i < count; ++i) {
    kernel_.choice = i * (choices - 1) / std::max(count - 1, 1);
    run(target);
    INFO(schedule_);
    check();
  }
}

int TestKernel::scalar_accesses() const {
  return scalar_accesses_in(function_, function_.body, vulkan::find_runs(function_));
}

int TestKernel::add_argument(const Tensor& tensor, bool is_written) {
  tensors_.push_back(tensor);
  kernel_.arguments.push_back({tensor.dtype(), tensor.count(), !is_written, is_written});
  return static_cast<int>(tensors_.size()) - 1;
}

Tensor tensor_from(DType dtype, int64_t count, const std::function<double(int64_t)>& element) {
  const Tensor tensor({dtype, {count}});
  for (int64_t i = 0; i < count; ++i) tensor.set(i, Scalar::real(DType::F64, element(i)));
  return tensor;
}

double small_integer(int64_t i) { return static_cast<double>((i * i * 31 + i * 7) % 11) - 5; }

kernels::GpuTarget device_target() {
  kernels::GpuTarget target = target_of(gpu::usable_device(0));
  if (std::getenv("TOPOSC_TEST_MATRICES") != nullptr) REQUIRE(!target.matrices.empty());
  return target;
}

}  // namespace toposc::testing
