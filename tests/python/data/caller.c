/* Calls an op of ops.mojo with nothing but rune_convention.h and the driver. */
#include <dlfcn.h>
#include <stdio.h>

#include "rune_convention.h"

int32_t __tvm_ffi_affine(void *, const RuneAny *, int32_t, RuneAny *);

static void *driver;
#define CUDA(name, ...) \
  if (((int (*)(void *, ...))dlsym(driver, #name))((void *)__VA_ARGS__)) return puts(#name), 1

static char *memory = (char *)4096;

static void *allocate(void *caller, int64_t bytes) { return bytes <= 256 ? memory + 256 : NULL; }

int main(int argc, char **argv) {
  int32_t values[] = {1, 2, 3, 4};
  int64_t length = 4;
  char message[RUNE_MESSAGE_BYTES];
  RuneCaller caller = {.mark = RUNE_CALLER, .allocate = allocate, .message = message};
  if (argc > 1) {
    void *context;
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    CUDA(cuInit, 0);
    CUDA(cuDevicePrimaryCtxRetain, &context, 0);
    CUDA(cuCtxSetCurrent, context);
    CUDA(cuStreamCreate, &caller.stream, 1);
    CUDA(cuMemAlloc_v2, &memory, 512L);
    CUDA(cuMemcpyHtoDAsync_v2, memory, values, sizeof values, caller.stream);
  }
  /* DLPack's signed integers have code 0. */
  RuneTensor array = {memory, RUNE_CUDA, 0, 1, 32 << 8 | 1 << 16, &length};
  RuneAny tensor = {RUNE_TENSOR, 0, (int64_t)&array}, result = {RUNE_NONE};
  RuneAny args[] = {tensor, tensor, {RUNE_INT, 0, 3}, {RUNE_INT, 0, 0}};

  int status = __tvm_ffi_affine(&caller, args, 3, &result);
  printf("%d %d %s\n", status, caller.failure, message);
  if (argc == 1) return 0;

  if (__tvm_ffi_affine(&caller, args, 4, &result)) return puts(message), 1;
  CUDA(cuMemcpyDtoHAsync_v2, values, memory, sizeof values, caller.stream);
  CUDA(cuStreamSynchronize, caller.stream);
  printf("%d %d %d %d\n", values[0], values[1], values[2], values[3]);
}
