/* The op of softmax.mojo, called from C on a stream of the program's own.
 *
 *   rune-py bundle softmax.mojo --shared --kernel 'softmax[float32]' \
 *     --arch sm_80 --arch sm_90 -o ops
 *   nvcc from_c.c -Iops/include -Lops/lib -lsoftmax -Xlinker -rpath='$ORIGIN/ops/lib' -o from_c
 */
#include <cuda_runtime_api.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "softmax.h"

enum { ROWS = 50, COLUMNS = 1001, COUNT = ROWS * COLUMNS };

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(status));
  exit(1);
}

int main(void) {
  static float logits[COUNT], result[COUNT];
  for (int i = 0; i < COUNT; i++) logits[i] = i * 37 % 101 / 20.0f;

  cudaStream_t stream;
  float *x, *y;
  check(cudaStreamCreate(&stream));
  check(cudaMalloc((void **)&x, sizeof logits));
  check(cudaMalloc((void **)&y, sizeof result));
  check(cudaMemcpyAsync(x, logits, sizeof logits, cudaMemcpyHostToDevice, stream));

  /* Each tensor is a pointer, a rank, a shape, and strides or null. The library picks the build. */
  const int64_t shape[] = {ROWS, COLUMNS};
  RuneQueue queue = {.device = 0, .stream = stream};
  if (softmax_float32(&queue, y, 2, shape, NULL, x, 2, shape, NULL)) {
    fprintf(stderr, "%s\n", softmax_last_error());
    return 1;
  }

  check(cudaMemcpyAsync(result, y, sizeof result, cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
  for (int start = 0; start < COUNT; start += COLUMNS) {
    double total = 0;
    for (int i = start; i < start + COLUMNS; i++) total += exp(logits[i]);
    for (int i = start; i < start + COLUMNS; i++)
      if (!(fabs(result[i] * total / exp(logits[i]) - 1) < 1e-4)) {
        printf("FAIL: element %d is %g\n", i, result[i]);
        return 1;
      }
  }
  puts("PASS from_c");
}
