// The kernels are machine code already, and go in as bytes. Only what calls them is compiled here.
#include "cpu/llvm/object.h"

#include "cpu/llvm/moves.h"

namespace toposc::cpu {
namespace {

const llvm::Align kObjectAlignment(64);

class ObjectWriter {
 public:
  ObjectWriter(const ObjectSource& source, llvm::Module& module)
      : source_(source), plan_(source.plan), module_(module), builder_(module.getContext()) {}

  void run() {
    for (const KernelCode& code : source_.code) kernels_.push_back(define_kernel(code));
    define_run();
    if (source_.states.empty()) return;
    define_init();
    for (const ObjectSource::State& state : source_.states) {
      define_transfer(state.getter, plan_.buffers[state.buffer], /*sets=*/false);
      define_transfer(state.setter, plan_.buffers[state.buffer], /*sets=*/true);
    }
  }

 private:
  using Body = std::function<void(llvm::Value* counter)>;

  llvm::Value* number(int64_t value) { return builder_.getInt64(value); }
  llvm::Value* past(llvm::Value* base, llvm::Value* bytes) { return builder_.CreatePtrAdd(base, bytes); }
  llvm::Value* arena_at(int64_t offset) { return past(function_->getArg(0), number(offset)); }
  llvm::Value* state_at(int64_t offset) { return arena_at(plan_.bytes_in(Space::Arena) + offset); }
  llvm::Value* mark() { return state_at(plan_.bytes_in(Space::State) - int64_t{sizeof source_.mark}); }
  llvm::BasicBlock* new_block() { return llvm::BasicBlock::Create(module_.getContext(), "", function_); }

  void start_function(const std::string& name, llvm::Type* result, size_t pointers) {
    const std::vector<llvm::Type*> parameters(pointers, builder_.getPtrTy());
    function_ = llvm::Function::Create(llvm::FunctionType::get(result, parameters, false),
                                       llvm::Function::ExternalLinkage, name, module_);
    function_->setDoesNotThrow();
    builder_.SetInsertPoint(new_block());
  }

  llvm::Value* read_only(const std::string& name, std::string_view bytes) {
    llvm::Constant* data = llvm::ConstantDataArray::getString(module_.getContext(), bytes, false);
    auto* global = llvm::cast<llvm::GlobalVariable>(module_.getOrInsertGlobal(name, data->getType()));
    global->setInitializer(data);
    global->setConstant(true);
    global->setLinkage(llvm::GlobalValue::InternalLinkage);
    global->setAlignment(kObjectAlignment);
    return global;
  }

  llvm::Function* define_kernel(const KernelCode& code) {
    start_function(cat(source_.prefix, ".kernel.", kernels_.size()), builder_.getVoidTy(), 0);
    function_->setLinkage(llvm::Function::InternalLinkage);
    function_->setAlignment(kObjectAlignment);
    function_->addFnAttr(llvm::Attribute::Naked);
    function_->setPrologueData(llvm::ConstantDataArray::get(module_.getContext(), code.bytes));
    builder_.CreateUnreachable();
    return function_;
  }

  void when(llvm::Value* condition, const std::function<void()>& then) {
    llvm::BasicBlock* taken = new_block();
    llvm::BasicBlock* after = new_block();
    builder_.CreateCondBr(condition, taken, after);
    builder_.SetInsertPoint(taken);
    then();
    if (builder_.GetInsertBlock()->getTerminator() == nullptr) builder_.CreateBr(after);
    builder_.SetInsertPoint(after);
  }

  void repeat(int64_t count, const Body& body) {
    if (count == 1) body(number(0));
    if (count <= 1) return;
    llvm::BasicBlock* before = builder_.GetInsertBlock();
    llvm::BasicBlock* start = new_block();
    builder_.CreateBr(start);
    builder_.SetInsertPoint(start);
    llvm::PHINode* counter = builder_.CreatePHI(builder_.getInt64Ty(), 2);
    counter->addIncoming(number(0), before);
    body(counter);
    llvm::Value* next = builder_.CreateAdd(counter, number(1));
    counter->addIncoming(next, builder_.GetInsertBlock());
    llvm::BasicBlock* after = new_block();
    builder_.CreateCondBr(builder_.CreateICmpNE(next, number(count)), start, after);
    builder_.SetInsertPoint(after);
  }

  // With no source, it writes zeros.
  void copy(llvm::Value* to, llvm::Value* from, int64_t bytes) {
    const auto move = [&](llvm::Value* offset, int64_t size) {
      move_bytes(builder_, past(to, offset), from != nullptr ? past(from, offset) : nullptr, size);
    };
    repeat(bytes / kLongestMoveBytes, [&](llvm::Value* piece) {
      move(builder_.CreateMul(piece, number(kLongestMoveBytes)), kLongestMoveBytes);
    });
    move(number(bytes - (bytes % kLongestMoveBytes)), bytes % kLongestMoveBytes);
  }

  void define_run() {
    std::vector<int> parameters;
    for (const Port::Kind kind : {Port::Kind::Input, Port::Kind::Output}) {
      for (const Plan::BoundPort& bound : plan_.ports) {
        if (bound.port.kind == kind) parameters.push_back(bound.buffer);
      }
    }
    start_function(source_.prefix + "_run", builder_.getInt32Ty(), 1 + parameters.size());
    for (size_t i = 0; i < parameters.size(); ++i) outside_arena_[parameters[i]] = function_->getArg(1 + i);
    weights_ = read_only(source_.prefix + ".weights", source_.weights);
    size_t most_arguments = 1;
    for (const Launch& launch : plan_.launches)
      most_arguments = std::max(most_arguments, launch.arguments.size());
    arguments_ = builder_.CreateAlloca(builder_.getPtrTy(), builder_.getInt64(most_arguments));
    counters_ = builder_.CreateAlloca(builder_.getInt64Ty(), number(kDeepestLoop));
    // On the stack, so that a model with no state needs nothing of what its arena holds.
    for (const Fault& fault : plan_.faults) {
      outside_arena_[fault.buffer] = builder_.CreateAlloca(builder_.getInt8Ty());
      builder_.CreateStore(builder_.getInt8(0), outside_arena_[fault.buffer]);
    }
    if (!source_.states.empty()) {
      llvm::Value* found = builder_.CreateLoad(builder_.getInt64Ty(), mark());
      return_if(builder_.CreateICmpNE(found, builder_.getInt64(source_.mark)), kStateNotSet);
    }
    run_launches(0, static_cast<int>(plan_.launches.size()) - 1, 0);
    for (int i = 0; i < std::ssize(plan_.faults); ++i) {
      llvm::Value* flag = builder_.CreateLoad(builder_.getInt8Ty(), address(plan_.faults[i].buffer));
      return_if(builder_.CreateIsNotNull(flag), i + 1);
    }
    builder_.CreateRet(builder_.getInt32(0));
  }

  void return_if(llvm::Value* condition, int status) {
    when(condition, [&] { builder_.CreateRet(builder_.getInt32(status)); });
  }

  llvm::Value* address(int id) {
    if (const auto found = outside_arena_.find(id); found != outside_arena_.end()) return found->second;
    const Buffer& buffer = plan_.buffers[id];
    if (buffer.space == Space::Weight) return past(weights_, number(buffer.offset));
    return buffer.space == Space::State ? state_at(buffer.offset) : arena_at(buffer.offset);
  }

  void run_launches(int first, int last, int depth) {
    for (int position = first; position <= last; ++position) {
      if (next_loop_ == plan_.loops.size() || plan_.loops[next_loop_].first != position) {
        run_launch(plan_.launches[position]);
        continue;
      }
      const Loop& loop = plan_.loops[next_loop_++];
      repeat(loop.count, [&](llvm::Value* iteration) {
        builder_.CreateStore(iteration, builder_.CreateConstGEP1_64(builder_.getInt64Ty(), counters_, depth));
        run_launches(loop.first, loop.last, depth + 1);
      });
      position = loop.last;
    }
  }

  void run_launch(const Launch& launch) {
    for (size_t i = 0; i < launch.arguments.size(); ++i) {
      builder_.CreateStore(address(launch.arguments[i].buffer),
                           builder_.CreateConstGEP1_64(builder_.getPtrTy(), arguments_, i));
    }
    llvm::FunctionType* signature = llvm::FunctionType::get(
        builder_.getVoidTy(), {builder_.getPtrTy(), builder_.getInt64Ty(), builder_.getPtrTy()}, false);
    llvm::Value* entry = past(kernels_[launch.kernel], number(source_.code[launch.kernel].entry));
    repeat(launch.tasks,
           [&](llvm::Value* task) { builder_.CreateCall(signature, entry, {arguments_, task, counters_}); });
  }

  void define_init() {
    start_function(source_.prefix + "_init", builder_.getVoidTy(), 1);
    for (const ObjectSource::State& state : source_.states) {
      const Buffer& buffer = plan_.buffers[state.buffer];
      const std::string name = cat(source_.prefix, ".first.", state.buffer);
      copy(state_at(buffer.offset), state.first_value.empty() ? nullptr : read_only(name, state.first_value),
           buffer.bytes);
    }
    builder_.CreateStore(builder_.getInt64(source_.mark), mark());
    builder_.CreateRetVoid();
  }

  // Copies between a state's buffer and the caller's row-major array.
  void define_transfer(const std::string& name, const Buffer& buffer, bool sets) {
    start_function(name, builder_.getVoidTy(), 2);
    const auto transfer = [&](llvm::Value* packed, llvm::Value* plain, int64_t count) {
      const int64_t size = size_of(buffer.type.dtype);
      llvm::Value* inner = past(state_at(buffer.offset), builder_.CreateMul(packed, number(size)));
      llvm::Value* outer = past(function_->getArg(1), builder_.CreateMul(plain, number(size)));
      copy(sets ? inner : outer, sets ? outer : inner, count * size);
    };
    if (buffer.layout.digits.empty()) {
      transfer(number(0), number(0), buffer.type.count());
    } else {
      walk_layout(buffer.layout, 0, number(0), {buffer.layout.shape.size(), number(0)},
                  [&](llvm::Value* packed, llvm::Value* plain) { transfer(packed, plain, 1); });
    }
    builder_.CreateRetVoid();
  }

  // Visits each element that is not padding. `offsets` are its position in the tensor, axis by axis.
  void walk_layout(const Layout& layout, size_t level, llvm::Value* packed, std::vector<llvm::Value*> offsets,
                   const std::function<void(llvm::Value* packed, llvm::Value* plain)>& visit) {
    if (level == layout.digits.size()) {
      llvm::Value* plain = number(0);
      for (llvm::Value* offset : offsets) plain = builder_.CreateAdd(plain, offset);
      return visit(packed, plain);
    }
    const Layout::Digit& digit = layout.digits[level];
    const int64_t end = layout.shape[digit.axis] * row_major_strides(layout.shape)[digit.axis];
    repeat(digit.extent, [&](llvm::Value* i) {
      llvm::Value*& offset = offsets[digit.axis];
      offset = builder_.CreateAdd(offset, builder_.CreateMul(i, number(digit.stride)));
      llvm::Value* place = builder_.CreateAdd(builder_.CreateMul(packed, number(digit.extent)), i);
      when(builder_.CreateICmpSLT(offset, number(end)),
           [&] { walk_layout(layout, level + 1, place, offsets, visit); });
    });
  }

  const ObjectSource& source_;
  const Plan& plan_;
  llvm::Module& module_;
  llvm::IRBuilder<> builder_;
  llvm::Function* function_ = nullptr;
  std::vector<llvm::Function*> kernels_;
  // While `run` is being defined.
  std::unordered_map<int, llvm::Value*> outside_arena_;  // By buffer.
  llvm::Value* weights_ = nullptr;
  llvm::Value* arguments_ = nullptr;
  llvm::Value* counters_ = nullptr;
  size_t next_loop_ = 0;
};

}  // namespace

void define_object(const ObjectSource& source, llvm::Module& module) { ObjectWriter(source, module).run(); }

}  // namespace toposc::cpu
