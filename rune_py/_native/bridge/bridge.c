/* Calling ops and kernels from Python, by the convention of convention.h.
 *
 * `call` is the fast path. It accepts Python numbers and the arrays of one known library, and builds
 * a cache key: the device, and each argument's type, dtype and rank. The first call with a key
 * returns NotImplemented. Python then makes its full checks, binds any parameters, calls `invoke`,
 * and has `remember_call` cache the compiled function under that key. The compiled function checks
 * what the key omits, such as shapes. If that check fails, `call` returns NotImplemented too, and
 * Python raises the error. `call_directly` is the same path with no Python frame before it.
 *
 * Bundles store this library, so what it offers to Python may grow but never change.
 */
#include <string.h>

#include "convention.h"
#include "python.h"

#include "arrays.h"

#include "arguments.h"

/* An `entry` is a tuple of addresses. An op's has 0 for the last two. */
enum { FUNCTION, ENQUEUE, LOADED };

static Object gpu_error;

static void *allocate_in_python(void *caller, int64_t bytes) {
  Frame *frame = caller;
  int gil = PyGILState_Ensure();
  Object made = PyObject_CallFunction(frame->allocate, "LiL", (long long)bytes,
                                      frame->launch.caller.device,
                                      (long long)frame->explicit_stream);
  if (made && !frame->scratch_owners) frame->scratch_owners = PyList_New(0);
  int is_kept = made && frame->scratch_owners && PyList_Append(frame->scratch_owners, made) == 0;
  void *address = is_kept ? (void *)integer_at(made, 0) : NULL;
  Py_DecRef(made);
  if (!is_kept) {
    for (int i = 0; i < 3; i++) Py_DecRef(frame->error[i]);
    PyErr_Fetch(frame->error, frame->error + 1, frame->error + 2);
  }
  PyGILState_Release(gil);
  return address;
}

static void set_target(Frame *frame, Object entry, int64_t stream, Object allocate) {
  frame->function = (RuneFunction)integer_at(entry, FUNCTION);
  frame->launch.enqueue = (RuneEnqueue)integer_at(entry, ENQUEUE);
  frame->launch.loaded = (void *)integer_at(entry, LOADED);
  frame->launch.caller.stream = (void *)(stream ? stream : RUNE_OWN_STREAM);
  frame->launch.caller.allocate = allocate == NONE ? NULL : allocate_in_python;
  frame->allocate = allocate;
}

/* A launch blocks when the GPU's queue is full, so the GIL is released around it. */
static void run(Frame *frame) {
  void *thread = PyEval_SaveThread();
  frame->function(&frame->launch, frame->values, frame->count, &frame->result);
  PyEval_RestoreThread(thread);
}

/* Frees the scratch memory, and returns the result or raises the error. */
static Object finish(Frame *frame) {
  int failed = frame->launch.caller.failure;
  Py_DecRef(frame->scratch_owners);
  /* The allocator's own error, such as PyTorch's OutOfMemoryError, is what callers catch. */
  if (failed && frame->error[0])
    return PyErr_Restore(frame->error[0], frame->error[1], frame->error[2]), NULL;
  for (int i = 0; i < 3 && frame->error[0]; i++) Py_DecRef(frame->error[i]);
  if (failed) {
    Object text = PyUnicode_DecodeUTF8(frame->message, strlen(frame->message), "replace");
    Object error = text ? call_with(gpu_error, text) : NULL;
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
    default: return new_ref(NONE);
  }
}

/* Returns the cached entry for this call's key, or null. */
static Object find_entry(Frame *frame, Object table, Object given, Object named) {
  Object key = parse_arguments(frame, table, given, named);
  Object entry = key ? PyDict_GetItem(PyTuple_GetItem(table, KNOWN_CALLS), key) : NULL;
  Py_DecRef(key);
  return entry;
}

/* Increments the version counters of the written arrays, if they have any. Returns 0 on error. */
static int increment_versions(Frame *frame) {
  Object increment = PyTuple_GetItem(frame->library.info, INCREMENT_VERSIONS);
  if (increment == NONE || !frame->written_count) return 1;
  Object arrays = PyTuple_New(frame->written_count);
  for (int i = 0; arrays && i < frame->written_count; i++)
    PyTuple_SetItem(arrays, i, new_ref(frame->written[i]));
  Object result = arrays ? call_with(increment, arrays) : NULL;
  Py_DecRef(arrays), Py_DecRef(result);
  return result != NULL;
}

/* A stream of 0 is the library's current one. */
static Object run_fast_path(Frame *frame, Object entry, int64_t stream) {
  frame->explicit_stream = stream;
  if (!entry || frame->unused_names ||
      (!stream && !(stream = library_stream(&frame->library, frame->launch.caller.device))))
    return PyErr_Clear(), new_ref(NOT_IMPLEMENTED);
  set_target(frame, entry, stream, PyTuple_GetItem(frame->library.info, ALLOCATE));
  run(frame);
  int failure = frame->launch.caller.failure, is_kernel = frame->launch.enqueue != NULL;
  if (failure == RUNE_REFUSED || (failure && is_kernel)) return new_ref(NOT_IMPLEMENTED);
  return increment_versions(frame) ? finish(frame) : (Py_DecRef(frame->scratch_owners), NULL);
}

/* call(args, named, stream), and for a kernel call(args, named, stream, grid, block, shared). */
static Object call(Object table, Object const *arguments, ptrdiff_t count) {
  FRAME(frame);
  Object entry = find_entry(&frame, table, arguments[0], arguments[1]);
  if (entry && count > 3 && !parse_launch_config(&frame.launch, arguments + 3)) entry = NULL;
  return run_fast_path(&frame, entry, entry ? PyLong_AsLong(arguments[2]) : 0);
}

/* Has the signature of the kernel or op, and calls FALLBACK if the fast path does not apply.
 * An op's DEFAULT_BLOCK is None. */
static Object call_directly(Object table, Object given, Object named) {
  FRAME(frame);
  Object entry = find_entry(&frame, table, given, named);
  Object default_block = PyTuple_GetItem(table, DEFAULT_BLOCK);
  if (entry && default_block != NONE && !parse_keywords(&frame, named, default_block)) entry = NULL;
  Object result = run_fast_path(&frame, entry, 0);
  if (result != NOT_IMPLEMENTED) return result;
  Py_DecRef(result);
  return PyObject_Call(PyTuple_GetItem(table, FALLBACK), given, named);
}

/* remember_call(args, named, entry) lets later calls with the same key go to `entry`. */
static Object remember_call(Object table, Object const *arguments, ptrdiff_t count) {
  FRAME(frame);
  Object key = parse_arguments(&frame, table, arguments[0], arguments[1]);
  Object known_calls = PyTuple_GetItem(table, KNOWN_CALLS);
  if (key && !PyDict_GetItem(known_calls, key)) PyDict_SetItem(known_calls, key, arguments[2]);
  Py_DecRef(key);
  return PyErr_Clear(), new_ref(NONE);
}

/* What `rune_measure` of support.mojo calls for each launch. */
static int32_t relaunch(Frame *frame, int64_t stream, void *unused, char *message) {
  int failed = frame->function(&frame->launch, frame->values, frame->count, &frame->result);
  if (failed) strcpy(message, frame->message);
  return failed;
}

/* invoke(entry, values, device, stream, allocate, config, measure) makes a call that Python has
 * checked. An array among `values` is (address, dtype, shape, strides). A stream of 0 is MAX's own.
 * `measure`, unless None, is called instead, with `relaunch` and its frame. */
static Object invoke(Object self, Object const *arguments, ptrdiff_t count) {
  Object values = arguments[1], config = arguments[5], measure = arguments[6];
  FRAME(frame);
  int32_t device = frame.launch.caller.device = PyLong_AsLong(arguments[2]);
  int ok = reserve(&frame, PyTuple_Size(values));
  while (ok && frame.count < PyTuple_Size(values)) {
    Object value = PyTuple_GetItem(values, frame.count);
    RuneTensor *tensor = frame.tensor;
    if (type_of(value) != &PyTuple_Type) {
      ok = parse_scalar(value, &frame.values[frame.count++]);
      continue;
    }
    *tensor = (RuneTensor){(void *)integer_at(value, 0), RUNE_CUDA, device, 0, integer_at(value, 1)};
    ok = copy_axes(PyTuple_GetItem(value, 2), PyTuple_GetItem(value, 3), 1, tensor, frame.axes,
                   frame.axes_left);
    add_tensor(&frame);
  }
  if (ok && config != NONE) {
    Object parts[3];
    for (int i = 0; i < 3; i++) parts[i] = PyTuple_GetItem(config, i);
    ok = parse_launch_config(&frame.launch, parts);
  }
  if (!ok)
    return PyErr_SetString(PyExc_ValueError, "the call's arrays have too many axes"), NULL;
  frame.explicit_stream = PyLong_AsLong(arguments[3]);
  set_target(&frame, arguments[0], frame.explicit_stream, arguments[4]);
  if (measure != NONE)
    return PyObject_CallFunction(measure, "LL", (long long)relaunch, (long long)&frame);
  run(&frame);
  return finish(&frame);
}

/* A RuneFunction for XLA, which groups inputs, results and attributes. `order` is the op's address,
 * the number of its values, and the place of each among those given, or -1 for None.
 * TVM FFI's integers are signed, so one whose bits are a UInt64's has -2 minus its place. */
int32_t rune_reorder(void *order, const RuneAny *given, int32_t count, RuneAny *result) {
  const int64_t *words = order, *places = words + 2;
  RuneAny values[words[1] + 1];
  for (int i = 0; i < words[1]; i++) {
    int64_t place = places[i] < -1 ? -2 - places[i] : places[i];
    values[i] = place >= 0 && place < count ? given[place] : (RuneAny){RUNE_NONE};
    if (places[i] < -1) values[i].type = RUNE_UNSIGNED;
  }
  return ((RuneFunction)words[0])(NULL, values, words[1], result);
}

static Method fast_path_methods[] = {{"call", call, METH_FASTCALL},
                                     {"remember_call", remember_call, METH_FASTCALL},
                                     {"call_directly", call_directly, METH_KEYWORDS}};

/* make_fast_path(table) returns the three functions above, bound to `table`. */
static Object make_fast_path(Object self, Object const *arguments, ptrdiff_t count) {
  return Py_BuildValue("NNN", PyCFunction_NewEx(fast_path_methods, arguments[0], NULL),
                       PyCFunction_NewEx(fast_path_methods + 1, arguments[0], NULL),
                       PyCFunction_NewEx(fast_path_methods + 2, arguments[0], NULL));
}

static Method methods[] = {{"read", read_array, METH_FASTCALL},
                           {"invoke", invoke, METH_FASTCALL},
                           {"make_fast_path", make_fast_path, METH_FASTCALL}};

/* Its presence tells Python that this bridge reads WRITTEN and INCREMENT_VERSIONS. */
const int rune_notes_writes = 1;

/* Returns the three methods. `make_error` turns a failed call's message into an exception. */
Object rune_bridge(Object make_error) {
  gpu_error = new_ref(make_error);
  intern_names();
  return Py_BuildValue("NNN", PyCFunction_NewEx(methods, NULL, NULL),
                       PyCFunction_NewEx(methods + 1, NULL, NULL),
                       PyCFunction_NewEx(methods + 2, NULL, NULL));
}
