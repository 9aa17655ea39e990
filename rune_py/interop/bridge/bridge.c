/* Calling ops and kernels from Python, by the convention of convention.h.
 *
 * `call` is the quick way. It takes Python numbers and the arrays of one known library, and sums
 * them up in a key: the device, and each argument's type, dtype and rank. The first call with a key
 * returns NotImplemented. Python then makes its full checks, binds any parameters, calls `invoke`,
 * and has `learn` store the compiled function under that key. What the key leaves out, such as
 * shapes, the compiled function checks. If that refuses, `call` returns NotImplemented too, and
 * Python words the error. `call_directly` is the same with no Python code before it.
 *
 * Bundles store this library, so what it offers to Python may grow but never change.
 */
#include <string.h>

#include "convention.h"
#include "python.h"

#include "arrays.h"

enum { MOST_VALUES = 256, MOST_AXES = 1024 };

/* A `table` is the tuple that `quick_functions` was given. */
enum { LIBRARIES, LEARNED, NAMES, FLAT, DEFAULTS, FALLBACK, DEFAULT_BLOCK };
/* An `entry` is a tuple of addresses. An op's has 0 for the last two. */
enum { FUNCTION, ENQUEUE, LOADED };

static Object gpu_error;

typedef struct {
  RuneLaunch launch;
  RuneFunction function;
  /* allocate(bytes, device, named_stream) returns an address and its owner, which `kept` holds. */
  Object allocate, kept, error[3];
  int64_t named_stream;
  Object library;
  int count, axes_used, key_used, unused_names, took_count;
  RuneAny result, values[MOST_VALUES];
  RuneTensor tensors[MOST_VALUES];
  int64_t axes[MOST_AXES];
  uint64_t key[2 * MOST_VALUES + 1];
  char message[RUNE_MESSAGE_BYTES];
} Frame;

/* It is too large to clear on every call. */
static void start(Frame *frame) {
  memset(frame, 0, offsetof(Frame, values));
  frame->launch.caller = (RuneCaller){.mark = RUNE_CALLER, .message = frame->message};
}

/* Arguments. Each function returns whether it could take its part. */

static int take_scalar(Object object, RuneAny *value) {
  Object type = type_of(object);
  *value = (RuneAny){RUNE_NONE};
  if (type == &PyLong_Type) {
    int overflow;
    *value = (RuneAny){RUNE_INT, 0, PyLong_AsLongAndOverflow(object, &overflow)};
    if (overflow) *value = (RuneAny){RUNE_UNSIGNED, 0, PyLong_AsUnsignedLongLong(object)};
    return !overflow || !PyErr_Occurred();
  }
  if (type == &PyFloat_Type) {
    double real = PyFloat_AsDouble(object);
    value->type = RUNE_FLOAT;
    memcpy(&value->value, &real, sizeof real);
    return 1;
  }
  if (object == TRUE || object == FALSE) *value = (RuneAny){RUNE_BOOL, 0, object == TRUE};
  return value->type == RUNE_BOOL || object == NONE;
}

/* Makes the next value of the tensor that has been filled in at its index. */
static void add_tensor(Frame *frame) {
  RuneTensor *tensor = &frame->tensors[frame->count];
  frame->axes_used += 2 * tensor->rank;
  frame->values[frame->count++] = (RuneAny){RUNE_TENSOR, 0, (int64_t)tensor};
}

/* The same as `Array.has_dense_rows`, by which a layout is inferred. */
static int has_dense_rows(const RuneTensor *tensor) {
  int last = tensor->rank - 1, is_empty = 0;
  for (int i = 0; i <= last; i++) is_empty |= !tensor->shape[i];
  return last < 0 || is_empty || tensor->shape[last] == 1 || tensor->strides[last] == 1;
}

static int take_value(Frame *frame, Object libraries, Object object, int is_flat) {
  if (frame->count == MOST_VALUES || frame->key_used == 2 * MOST_VALUES) return 0;
  uint64_t *key = &frame->key[frame->key_used++];
  Object type = type_of(object), library = PyDict_GetItem(libraries, type);
  if (library) {
    RuneTensor *tensor = &frame->tensors[frame->count];
    int read_only, room = MOST_AXES - frame->axes_used;
    if (frame->library && library != frame->library) return 0;
    int64_t *axes = frame->axes + frame->axes_used;
    if (!take_array(object, library, is_flat, tensor, axes, room, &read_only) ||
        tensor->device_type != RUNE_CUDA)
      return 0;
    frame->library = library, frame->launch.caller.device = tensor->device;
    *key = (uint64_t)tensor->dtype << 32 | tensor->rank << 16 | has_dense_rows(tensor) << 9 |
           read_only << 8 | RUNE_TENSOR;
    add_tensor(frame);
    return 1;
  }
  if (type == &PyTuple_Type) {
    ptrdiff_t fields = PyTuple_Size(object);
    *key = (uint64_t)fields << 8 | 0xff;
    for (ptrdiff_t i = 0; i < fields; i++)
      if (!take_value(frame, libraries, PyTuple_GetItem(object, i), 0)) return 0;
    return 1;
  }
  RuneAny *value = &frame->values[frame->count++];
  if (!take_scalar(object, value)) return 0;
  *key = (uint8_t)value->type;
  return 1;
}

static Object find(Object named, Object name) { return named ? PyDict_GetItem(named, name) : NULL; }

/* Returns the call's key, or null if it is not one for the quick way. `named` may be null. */
static Object take_arguments(Frame *frame, Object table, Object given, Object named) {
  Object libraries = PyTuple_GetItem(table, LIBRARIES), wanted = PyTuple_GetItem(table, NAMES);
  Object flat = PyTuple_GetItem(table, FLAT);
  ptrdiff_t count = PyTuple_Size(wanted), placed = PyTuple_Size(given);
  frame->unused_names = named ? PyDict_Size(named) : 0;
  for (ptrdiff_t i = 0; i < count; i++) {
    Object name = i < placed ? NULL : PyTuple_GetItem(wanted, i);
    Object value = name ? find(named, name) : PyTuple_GetItem(given, i);
    frame->unused_names -= name && value;
    frame->took_count |= name == names.count && value;
    if (!value) value = PyDict_GetItem(PyTuple_GetItem(table, DEFAULTS), name);
    if (!value || !take_value(frame, libraries, value, PyTuple_GetItem(flat, i) == TRUE)) return NULL;
  }
  if (placed > count || !frame->library) return NULL;
  frame->key[frame->key_used++] = frame->launch.caller.device;
  return PyBytes_FromStringAndSize((char *)frame->key, frame->key_used * sizeof *frame->key);
}

static int take_size(Object object, int64_t lowest, int64_t *size) {
  if (type_of(object) != &PyLong_Type) return 0;
  *size = PyLong_AsLong(object);
  return *size >= lowest && *size <= INT32_MAX;
}

static int take_sizes(Object object, int64_t *x, int64_t *y, int64_t *z) {
  int64_t *sizes[] = {x, y, z};
  *y = *z = 1;
  if (type_of(object) != &PyTuple_Type) return take_size(object, 1, x);
  ptrdiff_t rank = PyTuple_Size(object);
  for (ptrdiff_t i = 0; i < rank && i < 3; i++)
    if (!take_size(PyTuple_GetItem(object, i), 1, sizes[i])) return 0;
  return rank >= 1 && rank <= 3;
}

/* `geometry` is a grid, a block and the bytes of shared memory. The driver refuses the rest. */
static int take_geometry(RuneLaunch *launch, Object const *geometry) {
  return take_sizes(geometry[0], &launch->grid_x, &launch->grid_y, &launch->grid_z) &&
         take_sizes(geometry[1], &launch->block_x, &launch->block_y, &launch->block_z) &&
         take_size(geometry[2], 0, &launch->shared_bytes);
}

/* Takes the geometry from a call's keywords, as `KernelCalls.__call__` does. */
static int take_keywords(Frame *frame, Object named, Object default_block) {
  RuneLaunch *launch = &frame->launch;
  Object grid = find(named, names.grid), block = find(named, names.block);
  Object count = grid ? NULL : find(named, names.count);
  frame->unused_names -= !!grid + !!block + (count && !frame->took_count);
  Object shared = frame->unused_names ? find(named, names.shared_mem_bytes) : NULL;
  frame->unused_names -= !!shared;
  if (!take_sizes(block ? block : default_block, &launch->block_x, &launch->block_y, &launch->block_z) ||
      (shared && !take_size(shared, 0, &launch->shared_bytes)))
    return 0;
  if (grid) return take_sizes(grid, &launch->grid_x, &launch->grid_y, &launch->grid_z);
  if (!count || !take_size(count, 1, &launch->grid_x)) return 0;
  launch->grid_x = (launch->grid_x + launch->block_x - 1) / launch->block_x;
  return launch->grid_y = launch->grid_z = 1;
}

/* Running */

static void *allocate_in_python(void *caller, int64_t bytes) {
  Frame *frame = caller;
  int lock = PyGILState_Ensure();
  Object made = PyObject_CallFunction(frame->allocate, "LiL", (long long)bytes,
                                      frame->launch.caller.device, (long long)frame->named_stream);
  if (made && !frame->kept) frame->kept = PyList_New(0);
  int is_kept = made && frame->kept && PyList_Append(frame->kept, made) == 0;
  void *address = is_kept ? (void *)integer_at(made, 0) : NULL;
  Py_DecRef(made);
  if (!is_kept) {
    for (int i = 0; i < 3; i++) Py_DecRef(frame->error[i]);
    PyErr_Fetch(frame->error, frame->error + 1, frame->error + 2);
  }
  PyGILState_Release(lock);
  return address;
}

static void aim(Frame *frame, Object entry, int64_t stream, Object allocate) {
  frame->function = (RuneFunction)integer_at(entry, FUNCTION);
  frame->launch.enqueue = (RuneEnqueue)integer_at(entry, ENQUEUE);
  frame->launch.loaded = (void *)integer_at(entry, LOADED);
  frame->launch.caller.stream = (void *)(stream ? stream : RUNE_OWN_STREAM);
  frame->launch.caller.allocate = allocate == NONE ? NULL : allocate_in_python;
  frame->allocate = allocate;
}

/* A launch blocks when the GPU's queue is full, so other threads get the interpreter meanwhile. */
static void run(Frame *frame) {
  void *thread = PyEval_SaveThread();
  frame->function(&frame->launch, frame->values, frame->count, &frame->result);
  PyEval_RestoreThread(thread);
}

/* Frees the scratch memory, and returns the result or raises the error. */
static Object finish(Frame *frame) {
  int failed = frame->launch.caller.failure;
  Py_DecRef(frame->kept);
  /* The allocator's own error, such as PyTorch's OutOfMemoryError, is what callers catch. */
  if (failed && frame->error[0])
    return PyErr_Restore(frame->error[0], frame->error[1], frame->error[2]), NULL;
  for (int i = 0; i < 3 && frame->error[0]; i++) Py_DecRef(frame->error[i]);
  if (failed) {
    Object text = PyUnicode_DecodeUTF8(frame->message, strlen(frame->message), "replace");
    Object error = text ? PyObject_CallFunctionObjArgs(gpu_error, text, NULL) : NULL;
    if (error) PyErr_SetObject(type_of(error), error);
    Py_DecRef(text), Py_DecRef(error);
    return NULL;
  }
  double real;
  memcpy(&real, &frame->result.value, sizeof real);
  switch (frame->result.type) {
    case RUNE_INT: return PyLong_FromLongLong(frame->result.value);
    case RUNE_UNSIGNED: return PyLong_FromUnsignedLongLong(frame->result.value);
    case RUNE_BOOL: return PyBool_FromLong(frame->result.value);
    case RUNE_FLOAT: return PyFloat_FromDouble(real);
    default: return owned(NONE);
  }
}

/* Returns the entry that was learned for a call like this one, or null. */
static Object find_entry(Frame *frame, Object table, Object given, Object named) {
  start(frame);
  Object key = take_arguments(frame, table, given, named);
  Object entry = key ? PyDict_GetItem(PyTuple_GetItem(table, LEARNED), key) : NULL;
  Py_DecRef(key);
  return entry;
}

/* A stream of 0 is the library's current one. */
static Object run_quickly(Frame *frame, Object entry, int64_t stream) {
  frame->named_stream = stream;
  if (!entry || frame->unused_names ||
      (!stream && !(stream = library_stream(frame->library, frame->launch.caller.device))))
    return PyErr_Clear(), owned(NOT_IMPLEMENTED);
  aim(frame, entry, stream, PyTuple_GetItem(frame->library, ALLOCATE));
  run(frame);
  int failure = frame->launch.caller.failure, is_kernel = frame->launch.enqueue != NULL;
  return failure == RUNE_REFUSED || (failure && is_kernel) ? owned(NOT_IMPLEMENTED) : finish(frame);
}

/* call(args, named, stream), and for a kernel call(args, named, stream, grid, block, shared). */
static Object call(Object table, Object const *arguments, ptrdiff_t count) {
  Frame frame;
  Object entry = find_entry(&frame, table, arguments[0], arguments[1]);
  if (entry && count > 3 && !take_geometry(&frame.launch, arguments + 3)) entry = NULL;
  return run_quickly(&frame, entry, entry ? PyLong_AsLong(arguments[2]) : 0);
}

/* It is called as the kernel or op is, and leaves to FALLBACK whatever it cannot do. An op's
 * DEFAULT_BLOCK is None. */
static Object call_directly(Object table, Object given, Object named) {
  Frame frame;
  Object entry = find_entry(&frame, table, given, named);
  Object default_block = PyTuple_GetItem(table, DEFAULT_BLOCK);
  if (entry && default_block != NONE && !take_keywords(&frame, named, default_block)) entry = NULL;
  Object result = run_quickly(&frame, entry, 0);
  if (result != NOT_IMPLEMENTED) return result;
  Py_DecRef(result);
  return PyObject_Call(PyTuple_GetItem(table, FALLBACK), given, named);
}

/* learn(args, named, entry) lets later calls with the same key go to `entry`. */
static Object learn(Object table, Object const *arguments, ptrdiff_t count) {
  Frame frame;
  start(&frame);
  Object key = take_arguments(&frame, table, arguments[0], arguments[1]);
  Object learned = PyTuple_GetItem(table, LEARNED);
  if (key && !PyDict_GetItem(learned, key)) PyDict_SetItem(learned, key, arguments[2]);
  Py_DecRef(key);
  return PyErr_Clear(), owned(NONE);
}

/* What `rune_measure` of support.mojo calls for each launch. */
static int32_t run_again(Frame *frame, int64_t stream, void *unused, char *message) {
  int failed = frame->function(&frame->launch, frame->values, frame->count, &frame->result);
  if (failed) strcpy(message, frame->message);
  return failed;
}

/* invoke(entry, values, device, stream, allocate, geometry, measure) makes a call that Python has
 * checked. An array among `values` is (address, dtype, shape, strides). A stream of 0 is MAX's own.
 * `measure`, unless None, takes the call's place, and is given `run_again` and its frame. */
static Object invoke(Object self, Object const *arguments, ptrdiff_t count) {
  Object values = arguments[1], geometry = arguments[5], measure = arguments[6];
  Frame frame;
  start(&frame);
  int32_t device = frame.launch.caller.device = PyLong_AsLong(arguments[2]);
  int taken = PyTuple_Size(values) <= MOST_VALUES;
  while (taken && frame.count < PyTuple_Size(values)) {
    Object value = PyTuple_GetItem(values, frame.count);
    RuneTensor *tensor = &frame.tensors[frame.count];
    if (type_of(value) != &PyTuple_Type) {
      taken = take_scalar(value, &frame.values[frame.count++]);
      continue;
    }
    *tensor = (RuneTensor){(void *)integer_at(value, 0), RUNE_CUDA, device, 0, integer_at(value, 1)};
    taken = copy_axes(PyTuple_GetItem(value, 2), PyTuple_GetItem(value, 3), 1, tensor,
                      frame.axes + frame.axes_used, MOST_AXES - frame.axes_used);
    add_tensor(&frame);
  }
  if (taken && geometry != NONE) {
    Object parts[3];
    for (int i = 0; i < 3; i++) parts[i] = PyTuple_GetItem(geometry, i);
    taken = take_geometry(&frame.launch, parts);
  }
  if (!taken)
    return PyErr_SetString(PyExc_ValueError, "a call takes at most 256 values and 512 axes"), NULL;
  frame.named_stream = PyLong_AsLong(arguments[3]);
  aim(&frame, arguments[0], frame.named_stream, arguments[4]);
  if (measure != NONE)
    return PyObject_CallFunction(measure, "LL", (long long)run_again, (long long)&frame);
  run(&frame);
  return finish(&frame);
}

/* A RuneFunction for XLA, which groups inputs, results and attributes. `order` is the op's address,
 * the number of its values, and the place of each among those given, or -1 for None. */
int32_t rune_reorder(void *order, const RuneAny *given, int32_t count, RuneAny *result) {
  const int64_t *words = order, *places = words + 2;
  RuneAny values[words[1] + 1];
  for (int i = 0; i < words[1]; i++)
    values[i] = places[i] >= 0 && places[i] < count ? given[places[i]] : (RuneAny){RUNE_NONE};
  return ((RuneFunction)words[0])(NULL, values, words[1], result);
}

static Method quick_methods[] = {{"call", call, METH_FASTCALL},
                                 {"learn", learn, METH_FASTCALL},
                                 {"call_directly", call_directly, METH_KEYWORDS}};

/* quick_functions(table) returns those three. */
static Object quick_functions(Object self, Object const *arguments, ptrdiff_t count) {
  return Py_BuildValue("NNN", PyCFunction_NewEx(quick_methods, arguments[0], NULL),
                       PyCFunction_NewEx(quick_methods + 1, arguments[0], NULL),
                       PyCFunction_NewEx(quick_methods + 2, arguments[0], NULL));
}

static Method methods[] = {{"read", read_array, METH_FASTCALL},
                           {"invoke", invoke, METH_FASTCALL},
                           {"quick_functions", quick_functions, METH_FASTCALL}};

/* Returns the three methods. `make_error` turns a failed call's message into an exception. */
Object rune_bridge(Object make_error) {
  gpu_error = owned(make_error);
  intern_names();
  return Py_BuildValue("NNN", PyCFunction_NewEx(methods, NULL, NULL),
                       PyCFunction_NewEx(methods + 1, NULL, NULL),
                       PyCFunction_NewEx(methods + 2, NULL, NULL));
}
