// Runs a kernel of portable.h on the host: one group after another, a coroutine per thread.
//   usage: PROGRAM KERNEL GROUPS THREADS WAVE_SIZE OUTPUT_BYTES INPUT_FILE > OUTPUT_FILE
#define _GNU_SOURCE
#include "portable.h"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

enum { MAX_THREADS = 1024, STACK_BYTES = 256 << 10 };

static void (*kernel)(void *, const Inputs *);
static _Alignas(128) Inputs inputs;
static void *output;
static u32 group, thread, lanes, running;
static ucontext_t scheduler, contexts[MAX_THREADS];
static _Bool finished[MAX_THREADS];

u32 thread_id(void) { return thread; }
u32 group_id(void) { return group; }
u32 wave_size(void) { return lanes; }
void barrier(void) { swapcontext(&contexts[thread], &scheduler); }

const u64 *gather_wave(u64 value) {
  static u64 values[MAX_THREADS];
  barrier();
  values[thread] = value;
  barrier();
  return values + thread / lanes * lanes;
}

static void run_thread(void) {
  kernel(output, &inputs);
  finished[thread] = 1;
  running--;
}

static void run_group(u32 threads, char *stacks) {
  for (u32 i = 0; i < threads; i++) {
    getcontext(&contexts[i]);
    contexts[i].uc_stack.ss_sp = stacks + (size_t)i * STACK_BYTES;
    contexts[i].uc_stack.ss_size = STACK_BYTES;
    contexts[i].uc_link = &scheduler;
    makecontext(&contexts[i], run_thread, 0);
    finished[i] = 0;
  }
  for (running = threads; running > 0;)
    for (thread = 0; thread < threads; thread++)
      if (!finished[thread]) swapcontext(&scheduler, &contexts[thread]);
}

int main(int argc, char **argv) {
  if (argc != 7) return 2;
  kernel = dlsym(RTLD_DEFAULT, argv[1]);
  u32 groups = atoi(argv[2]), threads = atoi(argv[3]), bytes = atoi(argv[5]);
  lanes = atoi(argv[4]);
  FILE *file = fopen(argv[6], "rb");
  if (!kernel || !file || fread(&inputs, sizeof inputs, 1, file) != 1) return 2;
  output = aligned_alloc(128, (bytes + 127) / 128 * 128);
  __builtin_memset(output, 0, bytes);
  char *stacks = malloc((size_t)threads * STACK_BYTES);
  for (group = 0; group < groups; group++) run_group(threads, stacks);
  return fwrite(output, bytes, 1, stdout) != 1;
}
