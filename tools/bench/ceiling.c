// The two loops that nothing outruns: multiply-adds in registers, and reading memory in order.
#include <stddef.h>

#if defined(__AVX512F__)
enum { vector_bytes = 64, chains = 16 };
#elif defined(__AVX__)
enum { vector_bytes = 32, chains = 12 };
#else
enum { vector_bytes = 16, chains = 24 };
#endif

typedef float Vector __attribute__((vector_size(vector_bytes), aligned(4)));

// Results go here so that the compiler keeps the work.
static _Thread_local volatile Vector sink;

// Returns how many floating-point operations it did.
size_t multiply_add(size_t rounds) {
  const Vector factor = sink * 0.0F + 0.5F;
  Vector sums[chains];
  for (int chain = 0; chain < chains; ++chain) sums[chain] = sink;
  for (size_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (int chain = 0; chain < chains; ++chain) sums[chain] = sums[chain] * factor + factor;
  }
  for (int chain = 0; chain < chains; ++chain) sink = sums[chain];
  return rounds * chains * 2 * (vector_bytes / sizeof(float));
}

// Returns how many bytes it read.
size_t stream(const volatile Vector* data, size_t bytes, size_t rounds) {
  const size_t count = bytes / vector_bytes;
  for (size_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 8
    for (size_t at = 0; at < count; ++at) (void)data[at];
  }
  return rounds * count * vector_bytes;
}
