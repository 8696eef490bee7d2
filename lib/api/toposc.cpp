// The C functions: each checks its pointers, and turns an exception into a status.
#pragma GCC visibility push(default)
#include "toposc.h"
#pragma GCC visibility pop

#include <algorithm>

#include "base/suggest.h"
#include "instance.h"

namespace toposc::api {

struct DescribedPlan {
  explicit DescribedPlan(const char* path) : loaded(path) {
    for (const Plan::BoundPort& bound : loaded.plan().ports) {
      const auto& [name, kind, type] = bound.port;
      // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): a dtype's name is a literal.
      tensors.push_back({name.c_str(), name_of(type.dtype).data(), type.shape.data(), type.shape.size(),
                         static_cast<size_t>(type.bytes()), static_cast<toposc_role>(kind)});
    }
  }

  LoadedPlan loaded;
  std::vector<toposc_tensor> tensors;  // By port.
};
static_assert(TOPOSC_INPUT == int(Port::Kind::Input) && TOPOSC_STATE == int(Port::Kind::State) &&
              TOPOSC_OUTPUT == int(Port::Kind::Output));

namespace {

// Not a string, so that reporting a lack of memory takes none.
thread_local std::array<char, 1024> last_error;

toposc_status failure(toposc_status status, const char* message, const Location& location = {}) {
  const char* file = location.file ? location.file->path.c_str() : "";
  if (location.line > 0) {
    std::snprintf(last_error.data(), last_error.size(), "%s:%d:%d: %s", file, location.line, location.column,
                  message);
  } else {
    std::snprintf(last_error.data(), last_error.size(), "%s%s%s", file, location.file ? ": " : "", message);
  }
  return status;
}

toposc_status guarded(const auto& action) noexcept {
  try {
    action();
    return TOPOSC_OK;
  } catch (const Error& error) {
    return failure(error.status == ExitStatus::BadUsage ? TOPOSC_BAD_CALL : TOPOSC_FAILED, error.what(),
                   error.location);
  } catch (const std::bad_alloc&) {
    return failure(TOPOSC_FAILED, "out of memory");
  } catch (const std::exception& error) {
    return failure(TOPOSC_FAILED, error.what());
  }
}

template <typename T>
T& given(T* pointer, const char* what) {
  if (pointer == nullptr) refuse_call(what, " is NULL");
  return *pointer;
}

}  // namespace
}  // namespace toposc::api

using namespace toposc::api;

struct toposc_plan {
  std::shared_ptr<const DescribedPlan> shared;
};

struct toposc_instance {
  std::shared_ptr<const DescribedPlan> plan;
  Instance instance;
};

namespace {

using TensorAction = void (Instance::*)(size_t port, std::span<std::byte> memory);

toposc_status on_tensor(TensorAction action, toposc_instance* instance, const toposc_tensor* tensor,
                        void* data, size_t bytes) {
  return guarded([&] {
    const std::vector<toposc_tensor>& tensors = given(instance, "the instance").plan->tensors;
    given(tensor, "the tensor");
    if (std::less()(tensor, tensors.data()) || !std::less()(tensor, tensors.data() + tensors.size()))
      refuse_call("the tensor is not one that this instance's plan gave");
    (instance->instance.*action)(tensor - tensors.data(), {static_cast<std::byte*>(data), bytes});
  });
}

}  // namespace

const char* toposc_version() { return TOPOSC_VERSION; }

const char* toposc_error() { return last_error.data(); }

toposc_status toposc_open(const char* path, toposc_plan** plan) {
  return guarded([&] {
    given(plan, "the place for the plan") = nullptr;
    *plan = new toposc_plan{std::make_shared<DescribedPlan>(&given(path, "the path"))};
  });
}

void toposc_close(toposc_plan* plan) { delete plan; }

const toposc_tensor* toposc_tensor_at(const toposc_plan* plan, size_t index) {
  return plan != nullptr && index < plan->shared->tensors.size() ? &plan->shared->tensors[index] : nullptr;
}

const toposc_tensor* toposc_find(const toposc_plan* plan, toposc_role role, const char* name) {
  const toposc_tensor* found = nullptr;
  guarded([&] {
    const std::string wanted = &given(name, "the name");
    std::vector<std::string> others;
    for (const toposc_tensor& tensor : given(plan, "the plan").shared->tensors) {
      if (tensor.role != role) continue;
      if (tensor.name == wanted) {
        found = &tensor;
        return;
      }
      others.emplace_back(tensor.name);
    }
    const char* kind = role == TOPOSC_INPUT ? "input" : role == TOPOSC_STATE ? "state" : "output";
    refuse_call("the plan has no ", kind, " named '", wanted, "'", toposc::hint_among(wanted, others));
  });
  return found;
}

toposc_status toposc_create(const toposc_plan* plan, int device, toposc_instance** instance) {
  return guarded([&] {
    given(instance, "the place for the instance") = nullptr;
    const std::shared_ptr<const DescribedPlan>& shared = given(plan, "the plan").shared;
    *instance = new toposc_instance{shared, Instance(shared->loaded, device)};
  });
}

void toposc_destroy(toposc_instance* instance) { delete instance; }

toposc_status toposc_bind(toposc_instance* instance, const toposc_tensor* tensor, void* data, size_t bytes) {
  return on_tensor(&Instance::bind, instance, tensor, data, bytes);
}

toposc_status toposc_write(toposc_instance* instance, const toposc_tensor* tensor, const void* data,
                           size_t bytes) {
  return on_tensor(&Instance::write, instance, tensor, const_cast<void*>(data), bytes);
}

toposc_status toposc_read(toposc_instance* instance, const toposc_tensor* tensor, void* data, size_t bytes) {
  return on_tensor(&Instance::read, instance, tensor, data, bytes);
}

toposc_status toposc_step(toposc_instance* instance) {
  return guarded([&] { given(instance, "the instance").instance.step(); });
}

toposc_status toposc_reset(toposc_instance* instance) {
  return guarded([&] { given(instance, "the instance").instance.reset(); });
}
