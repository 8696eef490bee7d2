#include "cpu/llvm/flat_link.h"

#include <llvm/ExecutionEngine/JITLink/JITLink.h>

#include "base/error.h"
#include "base/shape.h"

namespace toposc::cpu {
namespace {

namespace jitlink = llvm::jitlink;

// ORC's linker lays the blocks out in a vector instead of in this process, so the target may be any machine.
class FlatMemory : public jitlink::JITLinkMemoryManager {
 public:
  static constexpr uint64_t kBase = 1 << 20;

  explicit FlatMemory(std::vector<uint8_t>& bytes) : bytes_(bytes) {}

  void allocate(const jitlink::JITLinkDylib* /*library*/, jitlink::LinkGraph& graph,
                OnAllocatedFunction done) override {
    std::vector<jitlink::Block*> blocks(graph.blocks().begin(), graph.blocks().end());
    llvm::sort(blocks, [](const jitlink::Block* a, const jitlink::Block* b) {
      return a->getSection().getOrdinal() < b->getSection().getOrdinal();
    });
    llvm::erase_if(blocks, [](const jitlink::Block* block) {
      return block->getSection().getMemLifetime() == llvm::orc::MemLifetime::NoAlloc;
    });
    for (jitlink::Block* block : blocks) {
      const uint64_t offset = llvm::alignTo(bytes_.size(), block->getAlignment());
      block->setAddress(llvm::orc::ExecutorAddr(kBase + offset));
      bytes_.resize(offset + block->getSize());
    }
    for (jitlink::Block* block : blocks) {
      char* place = reinterpret_cast<char*>(bytes_.data()) + (block->getAddress().getValue() - kBase);
      llvm::copy(block->getContent(), place);
      block->setMutableContent({place, block->getSize()});
    }
    done(std::make_unique<Allocation>());
  }

  void deallocate(std::vector<FinalizedAlloc> /*allocations*/, OnDeallocatedFunction done) override {
    done(llvm::Error::success());
  }

 private:
  struct Allocation : InFlightAlloc {
    void finalize(OnFinalizedFunction done) override { done(FinalizedAlloc()); }
    void abandon(OnAbandonedFunction done) override { done(llvm::Error::success()); }
  };

  std::vector<uint8_t>& bytes_;
};

class FlatContext : public jitlink::JITLinkContext {
 public:
  FlatContext(KernelCode& code, std::string& failure)
      : JITLinkContext(nullptr), code_(code), failure_(failure), memory_(code.bytes) {}

  jitlink::JITLinkMemoryManager& getMemoryManager() override { return memory_; }
  void notifyFailed(llvm::Error error) override { failure_ = llvm::toString(std::move(error)); }
  void notifyFinalized(jitlink::JITLinkMemoryManager::FinalizedAlloc /*allocation*/) override {}

  void lookup(const LookupMap& symbols,
              std::unique_ptr<jitlink::JITLinkAsyncLookupContinuation> next) override {
    if (symbols.empty()) return next->run(jitlink::AsyncLookupResult());
    next->run(llvm::createStringError("a kernel calls " + symbols.begin()->first));
  }

  llvm::Error notifyResolved(jitlink::LinkGraph& graph) override {
    for (const jitlink::Symbol* symbol : graph.defined_symbols()) {
      if (symbol->getName() == "kernel")
        code_.entry = static_cast<int64_t>(symbol->getAddress().getValue() - FlatMemory::kBase);
    }
    return llvm::Error::success();
  }

 private:
  KernelCode& code_;
  std::string& failure_;
  FlatMemory memory_;
};

}  // namespace

KernelCode link_flat(const llvm::MemoryBuffer& object) {
  KernelCode code;
  std::string failure;
  jitlink::link(llvm::cantFail(jitlink::createLinkGraphFromObject(object)),
                std::make_unique<FlatContext>(code, failure));
  if (!failure.empty()) throw std::logic_error(failure);
  return code;
}

}  // namespace toposc::cpu
