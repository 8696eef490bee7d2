// Runs each object that cases.h lists for two steps, with every buffer against a guard page: first at its
// start, then at its end. It reads the inputs from standard input, and after each run writes the status, the
// outputs and the state.
#include <stdio.h>

#include "guarded.h"

struct Case {
  const char* name;
  size_t arena_bytes;
  size_t inputs;
  size_t tensors;       // The inputs, the outputs, and then the state.
  const size_t* bytes;  // By tensor.
  int (*run)(void* arena, void** tensors);
};

#include "cases.h"

static void run_case(const struct Case* each) {
  void** tensors[2];
  for (int end = 0; end < 2; ++end) {
    tensors[end] = (void**)guarded_bytes(each->tensors * sizeof(void*), end);
    for (size_t i = 0; i < each->tensors; ++i) tensors[end][i] = guarded_bytes(each->bytes[i], end);
  }
  for (size_t i = 0; i < each->inputs; ++i) {
    if (fread(tensors[0][i], 1, each->bytes[i], stdin) != each->bytes[i]) abort();
    memcpy(tensors[1][i], tensors[0][i], each->bytes[i]);
    mprotect(tensors[0][i], each->bytes[i], PROT_READ);
  }
  for (int end = 0; end < 2; ++end) {
    const int status = each->run(guarded_bytes(each->arena_bytes, end), tensors[end]);
    fwrite(&status, sizeof status, 1, stdout);
    for (size_t i = each->inputs; i < each->tensors; ++i) fwrite(tensors[end][i], 1, each->bytes[i], stdout);
  }
}

int main(void) {
  for (size_t i = 0; i < sizeof kCases / sizeof *kCases; ++i) {
    fprintf(stderr, "%s\n", kCases[i].name);
    run_case(&kCases[i]);
  }
  return 0;
}
