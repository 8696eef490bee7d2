#pragma once

#include <llvm/IR/IRBuilder.h>

namespace toposc::cpu {

inline constexpr int64_t kLongestMoveBytes = 64;

// Copies `bytes` in straight code that calls no library. With no source it writes zeros.
inline void move_bytes(llvm::IRBuilder<>& builder, llvm::Value* to, llvm::Value* from, int64_t bytes) {
  for (int64_t done = 0; done < bytes; done += kLongestMoveBytes) {
    const auto at = [&](llvm::Value* base) {
      return builder.CreateConstGEP1_64(builder.getInt8Ty(), base, done);
    };
    llvm::Value* size = builder.getInt64(std::min(bytes - done, kLongestMoveBytes));
    if (from != nullptr) {
      builder.CreateMemCpyInline(at(to), {}, at(from), {}, size);
    } else {
      builder.CreateMemSetInline(at(to), {}, builder.getInt8(0), size);
    }
  }
}

}  // namespace toposc::cpu
