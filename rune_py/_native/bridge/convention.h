/* How to call a Mojo op or kernel that Rune has compiled. Version 2.
 *
 * An op named NAME is the symbol __tvm_ffi_NAME, and a RuneFunction. That is the C ABI of TVM FFI,
 * so its callers need nothing from this file. The types here have the layouts of TVM FFI's and
 * DLPack's, so that other callers need nothing else.
 *
 * This is the one declaration of the convention: convention.mojo is generated from it. Bundles
 * store code that follows it, so it may grow but never change.
 */
#ifndef RUNE_CONVENTION_H
#define RUNE_CONVENTION_H

#include <stdint.h>

/* The type of a RuneAny. The numbers are TVM FFI's, but for RUNE_UNSIGNED, which holds an integer
 * of 2^63 or more. RUNE_TENSOR points to a RuneTensor, and RUNE_TENSOR_OBJECT to one that follows
 * a header. A struct is passed as its numbers, one after another, and a list of tensors as its
 * length and then its tensors. */
enum {
  RUNE_NONE = 0,
  RUNE_INT = 1,
  RUNE_BOOL = 2,
  RUNE_FLOAT = 3,
  RUNE_TENSOR = 7,
  RUNE_TENSOR_OBJECT = 70,
  RUNE_UNSIGNED = -2,
  RUNE_OBJECT_HEADER_BYTES = 24
};

/* TVMFFIAny. `value` holds an integer, an address, or the bits of a double. */
typedef struct {
  int32_t type;
  uint32_t zero;
  int64_t value;
} RuneAny;

/* DLPack's numbers for two kinds of device memory, and two of its flags. */
enum { RUNE_CUDA = 2, RUNE_CUDA_MANAGED = 13, RUNE_READ_ONLY = 1, RUNE_IS_COPIED = 2 };

/* DLTensor. `dtype` is DLPack's code | bits << 8 | lanes << 16. `strides` are in elements, and may
 * be null for a dense row-major array. */
typedef struct {
  void *data;
  int32_t device_type;
  int32_t device;
  int32_t rank;
  uint32_t dtype;
  int64_t *shape;
  int64_t *strides;
  uint64_t byte_offset;
} RuneTensor;

/* DLManagedTensorVersioned. */
typedef void (*RuneRelease)(void *managed);
typedef struct {
  uint32_t major;
  uint32_t minor;
  void *owner;
  RuneRelease release;
  uint64_t flags;
  RuneTensor tensor;
} RuneManaged;

/* It returns 0, or -1 for a failure. `handle` is a RuneCaller, or else null: then the stream, the
 * allocator and the error are those of libtvm_ffi, if the process has it. */
typedef int32_t (*RuneFunction)(void *handle, const RuneAny *args, int32_t count, RuneAny *result);

/* It returns device memory on a 128-byte boundary, or null. The caller frees that after the op has
 * returned, in the order of its stream. */
typedef void *(*RuneAllocate)(void *caller, int64_t bytes);

/* RUNE_CALLER marks a RuneCaller of this version. RUNE_OWN_STREAM stands for MAX's own stream.
 * With RUNE_DRY_RUN as its stream, a function that exports rune_runs_dry checks its arguments, and
 * returns at its first use of the GPU. */
enum { RUNE_CALLER = 0x52554E32, RUNE_OWN_STREAM = -1, RUNE_DRY_RUN = -2, RUNE_MESSAGE_BYTES = 1024 };

/* Why a call failed: its arguments did not fit and nothing ran, or it raised an error. */
enum { RUNE_REFUSED = 1, RUNE_RAISED = 2 };

/* `stream` is a CUstream. `device` is used if no argument is an array. With no `allocate`, scratch
 * memory comes from cuMemAllocAsync. A failed call sets `failure`, and writes up to
 * RUNE_MESSAGE_BYTES to `message`. */
typedef struct {
  int32_t mark;
  int32_t device;
  void *stream;
  RuneAllocate allocate;
  char *message;
  int32_t failure;
} RuneCaller;

/* A kernel is the RuneFunction rune_kernel_NAME, and its handle is a RuneLaunch. It converts its
 * arguments, and gives their addresses to `enqueue`, which launches `loaded` through MAX. */
typedef int32_t (*RuneEnqueue)(void *launch, void **parameters, int32_t count);
typedef struct {
  RuneCaller caller;
  RuneEnqueue enqueue;
  void *loaded;
  int64_t grid_x;
  int64_t grid_y;
  int64_t grid_z;
  int64_t block_x;
  int64_t block_y;
  int64_t block_z;
  int64_t shared_bytes;
} RuneLaunch;

#endif
