#include "runtime/pages.h"

#include <sys/mman.h>

#include "base/error.h"
#include "base/shape.h"

namespace toposc {

Pages::Pages(int64_t bytes, int64_t margin) {
  // Huge pages spare the TLB, and spread a tensor evenly over the cache's sets.
  constexpr int64_t kHugePage = 2 << 20;
  const bool wants_huge = bytes >= kHugePage / 4;
  const int64_t alignment = wants_huge ? kHugePage : 4096;
  const int64_t rounded = round_up(bytes, alignment);
  mapped_bytes_ = rounded + alignment + (2 * margin);
  void* mapping = mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED)
    fail("out of memory: the system refused ", format_bytes(bytes), "; try --budget");
  mapping_ = static_cast<std::byte*>(mapping);
  const auto start = reinterpret_cast<intptr_t>(mapping);
  data_ = mapping_ + (round_up(start + margin, alignment) - start);
  if (wants_huge) madvise(data_, rounded, MADV_HUGEPAGE);
  // A masked load never faults a page in, and takes a slow path each time that it finds one absent.
  for (std::byte* edge : {data_ - margin, data_ + rounded}) madvise(edge, margin, MADV_POPULATE_READ);
}

Pages::~Pages() { munmap(mapping_, mapped_bytes_); }

void Pages::make_executable() const {
  if (mprotect(mapping_, mapped_bytes_, PROT_READ | PROT_EXEC) != 0)
    fail("the system does not let this process run generated code");
  __builtin___clear_cache(reinterpret_cast<char*>(mapping_),
                          reinterpret_cast<char*>(mapping_ + mapped_bytes_));
}

}  // namespace toposc
