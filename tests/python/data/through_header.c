/* Calls the ops of ops.mojo through the header of their C bundle, and prints what each one gives. */
#include <cuda_runtime_api.h>
#include <stdio.h>

#include "ops.h"

static char *memory;
static int allocations;

static void *allocate(void *count, int64_t bytes) {
  ++*(int *)count;
  return bytes <= 256 ? memory + 512 : NULL;
}

static int failed(const char *what, int status) {
  if (status) printf("%s: %d %s\n", what, status, ops_last_error());
  return status;
}

int main(void) {
  RuneQueue queue = {0}, pooled;
  int32_t whole[] = {1, 2, 3, 4};
  float numbers[] = {1, 2, 3, 4, 10, 20, 30, 40};
  cudaStreamCreateWithFlags((cudaStream_t *)&queue.stream, cudaStreamNonBlocking);
  cudaMalloc((void **)&memory, 1024);
  int32_t *ints = (int32_t *)memory;
  float *x = (float *)(memory + 256), *y = x + 4;
  cudaMemcpyAsync(ints, whole, sizeof whole, cudaMemcpyHostToDevice, queue.stream);
  cudaMemcpyAsync(x, numbers, sizeof numbers, cudaMemcpyHostToDevice, queue.stream);
  pooled = queue;
  queue.allocate = allocate, queue.allocator = &allocations;

  /* The delay would show a copy that did not wait for the op's stream. */
  failed("affine", ops_affine_int32(&queue, ints, 4, ints, 4, -3, 20000000));
  cudaMemcpyAsync(whole, ints, sizeof whole, cudaMemcpyDeviceToHost, queue.stream);
  cudaStreamSynchronize(queue.stream);
  printf("affine: %d %d %d %d, from %d allocation\n", whole[0], whole[1], whole[2], whole[3],
         allocations);

  ops_accumulate_settings_t settings = {.negate = true, .line = {0.5f, -2}, .times = 2};
  failed("accumulate", ops_accumulate(&queue, y, 4, x, 4, settings, NULL, 0, false));
  failed("accumulate", ops_accumulate(&queue, y, 4, x, 4, settings, x, 4, true));
  double total = 0;
  failed("total", ops_total(&pooled, y, 4, &total));
  uint64_t largest = 0;
  failed("largest", ops_largest(NULL, UINT64_MAX, &largest));
  printf("results: %g %d\n", total, largest == UINT64_MAX);

  int64_t address;
  failed("lengths", ops_affine_int32(&queue, ints, 4, ints, 3, 1, 0));
  failed("scratch", ops_scratch_address(&queue, x, 4, 257, &address));
}
