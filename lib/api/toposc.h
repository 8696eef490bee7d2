/* Runs the plans that `toposc build` writes. See toposc-embedding(7).

   A plan may be used by any number of threads at once, and an instance by one at a time. */
#ifndef TOPOSC_H
#define TOPOSC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct toposc_plan toposc_plan;         /* Code and fixed weights. */
typedef struct toposc_instance toposc_instance; /* State, working memory and threads. */

/* NOLINTBEGIN(performance-enum-size): C has no base types. */
typedef enum toposc_status {
  TOPOSC_OK = 0,
  TOPOSC_FAILED = 1,  /* A bad file, a missing device, too little memory, or a check of the graph's. */
  TOPOSC_BAD_CALL = 2 /* The arguments break a rule of this header. Nothing was done. */
} toposc_status;

typedef enum toposc_role {
  TOPOSC_INPUT = 0,
  TOPOSC_STATE = 1, /* In a training plan, the parameters and the optimiser's state too. */
  TOPOSC_OUTPUT = 2
} toposc_role;
/* NOLINTEND(performance-enum-size) */

/* The plan owns these, and later versions may add fields at the end. Elements are in row-major order. */
typedef struct toposc_tensor {
  const char* name;
  const char* dtype; /* "f32", "i64", "bool" and so on, as in a graph file. */
  const int64_t* shape;
  size_t rank;
  size_t bytes;
  toposc_role role;
} toposc_tensor;

const char* toposc_version(void);
/* Why this thread's last failed call failed. It is good until another does. */
const char* toposc_error(void);

/* A plan holds machine code, so open only those that you would run as programs. */
toposc_status toposc_open(const char* path, toposc_plan** plan);
/* Instances of the plan, and its tensors for as long as one lives, stay valid. NULL is ignored. */
void toposc_close(toposc_plan* plan);

/* NULL past the last tensor. Those of each role are in the graph's order. */
const toposc_tensor* toposc_tensor_at(const toposc_plan* plan, size_t index);
/* NULL if there is none, and then toposc_error says what there is. */
const toposc_tensor* toposc_find(const toposc_plan* plan, toposc_role role, const char* name);

/* The state starts with its first values. `device` is the N of vulkan:N, and 0 for a CPU plan. */
toposc_status toposc_create(const toposc_plan* plan, int device, toposc_instance** instance);
void toposc_destroy(toposc_instance* instance);

/* Makes each step read an input from `data`, or write an output to it. A CPU plan copies nothing, and touches
   no byte outside it. It is aligned for its dtype, and must stay valid until the last step that uses it. An
   output overlaps no other bound buffer. NULL undoes the binding. */
toposc_status toposc_bind(toposc_instance* instance, const toposc_tensor* tensor, void* data, size_t bytes);
/* Copies a value into the state, or into an input that is not bound. */
toposc_status toposc_write(toposc_instance* instance, const toposc_tensor* tensor, const void* data,
                           size_t bytes);
/* Copies out the state, or an output of the last step. */
toposc_status toposc_read(toposc_instance* instance, const toposc_tensor* tensor, void* data, size_t bytes);

/* Takes one step, and waits for it. Each input must be bound or written, unless the graph gives it a value.
   After a failed check the outputs and the state hold no useful values, but the instance can go on. */
toposc_status toposc_step(toposc_instance* instance);
/* Gives the state its first values again. */
toposc_status toposc_reset(toposc_instance* instance);

#ifdef __cplusplus
}
#endif

#endif
