// Steps any plan, with inputs that are read from standard input, and prints its f32 outputs.
//
//   toposc build graphs/moons.json --train -o moons.plan
//   cc tools/examples/with_library.c $(pkg-config --cflags --libs toposc) -o step
//   ./step moons.plan 300
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <toposc.h>

static void check(toposc_status status) {
  if (status == TOPOSC_OK) return;
  fprintf(stderr, "%s\n", toposc_error());
  exit(1);
}

static void* allocate(size_t bytes) {
  void* memory = calloc(bytes, 1);
  if (memory != NULL || bytes == 0) return memory;
  perror("calloc");
  exit(1);
}

static void* bind_new_buffer(toposc_instance* instance, const toposc_tensor* tensor) {
  void* buffer = allocate(tensor->bytes);
  if (tensor->role == TOPOSC_INPUT && fread(buffer, 1, tensor->bytes, stdin) != tensor->bytes) {
    fprintf(stderr, "expected %zu bytes of '%s' on standard input\n", tensor->bytes, tensor->name);
    exit(1);
  }
  check(toposc_bind(instance, tensor, buffer, tensor->bytes));
  return buffer;
}

static void print_floats(const toposc_tensor* tensor, const float* values) {
  printf("%s:", tensor->name);
  for (size_t i = 0; i < tensor->bytes / sizeof(float); ++i) printf(" %g", values[i]);
  printf("\n");
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s PLAN STEPS < INPUTS\n", argv[0]);
    return 2;
  }
  toposc_plan* plan;
  toposc_instance* instance;
  check(toposc_open(argv[1], &plan));
  check(toposc_create(plan, 0, &instance));

  size_t count = 0;
  while (toposc_tensor_at(plan, count) != NULL) ++count;
  void** buffers = allocate(count * sizeof(void*));
  for (size_t i = 0; i < count; ++i) {
    const toposc_tensor* tensor = toposc_tensor_at(plan, i);
    if (tensor->role != TOPOSC_STATE) buffers[i] = bind_new_buffer(instance, tensor);
  }

  for (int steps = atoi(argv[2]); steps > 0; --steps) check(toposc_step(instance));

  toposc_destroy(instance);
  for (size_t i = 0; i < count; ++i) {
    const toposc_tensor* tensor = toposc_tensor_at(plan, i);
    if (tensor->role == TOPOSC_OUTPUT && strcmp(tensor->dtype, "f32") == 0) print_floats(tensor, buffers[i]);
    free(buffers[i]);
  }
  free(buffers);
  toposc_close(plan);
  return 0;
}
