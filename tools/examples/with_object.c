// Classifies a batch of images with a model that is linked into the program.
//
//   toposc build graphs/mlp.json --emit obj -o net.o
//   cc -I. tools/examples/with_object.c net.o -o classify
//   ./classify < images.f32
#include <stdio.h>

#include "net.h"

enum { kClasses = 10 };

static _Alignas(NET_ARENA_ALIGNMENT) char arena[NET_ARENA_BYTES];
static float image[NET_IN_IMAGE_COUNT];
static float logits[NET_OUT_LOGITS_COUNT];

int main(void) {
  if (fread(image, sizeof image, 1, stdin) != 1) {
    fprintf(stderr, "expected %d floats on standard input\n", NET_IN_IMAGE_COUNT);
    return 1;
  }
  const int status = net_run(arena, image, logits);
  if (status != 0) {
    fprintf(stderr, "%s\n", net_error(status));
    return 1;
  }
  for (const float* row = logits; row < logits + NET_OUT_LOGITS_COUNT; row += kClasses) {
    int best = 0;
    for (int i = 1; i < kClasses; ++i) best = row[i] > row[best] ? i : best;
    printf("%d %g\n", best, row[best]);
  }
  return 0;
}
