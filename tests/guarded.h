// Memory between pages that cannot be touched, for code that no sanitizer sees. For C and C++.
#pragma once

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// Further than any kernel reaches.
enum { kGuardBytes = 1 << 20 };

// The bytes are all ones, so NaN as floats. Pages are too coarse to guard both ends at once, so either the
// first or the last byte is the one beside a guard. They are never freed.
static inline char* guarded_bytes(size_t bytes, int guards_end) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  const size_t usable = (bytes + page - 1) / page * page;
  const size_t mapped = usable + (2 * kGuardBytes);
  // NOLINTNEXTLINE(modernize-use-nullptr): C has none.
  char* mapping = (char*)mmap(NULL, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) abort();
  if (usable > 0 && mprotect(mapping + kGuardBytes, usable, PROT_READ | PROT_WRITE) != 0) abort();
  char* data = mapping + kGuardBytes + (guards_end ? usable - bytes : 0);
  memset(data, 0xFF, bytes);
  return data;
}
