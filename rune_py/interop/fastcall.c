/* Reading DLPack, and launching a kernel without returning to Python between its arguments.
 *
 * `launch` takes only the common, valid call: arrays of one library that offers DLPack's C
 * exchange API, or capsules with a stream. For anything else it does nothing and returns False,
 * and signature.py then makes the full checks and words the errors.
 *
 * It declares the few functions of CPython's stable ABI that it needs, and treats objects as
 * opaque. So it builds with no headers, and one build serves every Python version.
 */
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef void *Object;
typedef struct {
  const char *name;
  Object (*function)(Object self, Object const *arguments, ptrdiff_t count);
  int flags;
  const char *doc;
} Method;
enum { METH_FASTCALL = 0x80 };

Object PyBool_FromLong(long), PyCFunction_NewEx(Method *, Object, Object), PyErr_Occurred(void);
Object PyLong_FromLongLong(long long), PyObject_GetAttrString(Object, const char *);
Object PyObject_Type(Object), PyTuple_GetItem(Object, ptrdiff_t), PyTuple_New(ptrdiff_t);
Object Py_BuildValue(const char *, ...), PyDict_GetItem(Object, Object);
Object PyObject_CallFunctionObjArgs(Object, ...);
void *PyCapsule_GetPointer(Object, const char *), *PyEval_SaveThread(void);
void PyErr_Clear(void), PyEval_RestoreThread(void *), Py_DecRef(Object);
int PyCapsule_IsValid(Object, const char *), PyTuple_SetItem(Object, ptrdiff_t, Object);
char *PyBytes_AsString(Object);
double PyFloat_AsDouble(Object);
long long PyLong_AsLongLong(Object);
ptrdiff_t PyTuple_Size(Object);
extern char PyFloat_Type, PyLong_Type, PyTuple_Type, _Py_FalseStruct, _Py_NoneStruct;

/* The layouts of DLPack 1.3. */
typedef struct {
  char *data;
  int32_t device_type, device, rank;
  uint32_t dtype; /* code, bits << 8, lanes << 16 */
  int64_t *shape, *strides;
  uint64_t byte_offset;
} Tensor;
typedef struct Managed {
  uint32_t major, minor;
  void *owner;
  void (*release)(struct Managed *);
  uint64_t flags;
  Tensor tensor;
} Managed;
typedef struct {
  uint32_t major, minor;
  void *earlier_version, *allocate;
  int (*export)(Object, Managed **);
  void *import;
  int (*borrow)(Object, Tensor *);
  int (*current_stream)(int32_t device_type, int32_t device, void **stream);
} Exchange;
enum { CUDA_DEVICE = 2, READ_ONLY = 1, DEFAULT_STREAM = 1 };
/* Stands for the library of a bare capsule. */
static const Exchange CAPSULES;

/* A plan is the 64-bit words that signature.py writes: a Plan, then a Rule for each argument. */
enum { MOST_DEVICES = 16, MOST_WORDS = 256, GEOMETRY_WORDS = 7 };
enum { INTEGER, REAL, POINTER, TENSOR };
typedef struct {
  int (*launch)(int64_t opened, int64_t stream, const int64_t *words, char *message);
  int64_t opened;
} Loaded;
typedef struct {
  Loaded on[MOST_DEVICES];
  int64_t arguments;
} Plan;
typedef struct {
  int64_t kind, dtype, writable, rank;
  double lowest, highest;
  int64_t axes[]; /* each extent, then each stride: its value, or minus its largest if dynamic */
} Rule;

static Object type_of(Object object) {
  Object type = PyObject_Type(object);
  Py_DecRef(type);
  return type;
}

static const Exchange *exchange_of(Object array) {
  static Object known_type;
  static const Exchange *known;
  if (type_of(array) == known_type) return known;
  Object type = PyObject_Type(array);
  Object capsule = PyObject_GetAttrString(type, "__dlpack_c_exchange_api__");
  const Exchange *found = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
  Py_DecRef(capsule);
  PyErr_Clear();
  if (found && found->major != 1) found = NULL;
  /* The calls above may let another thread in, so the pair changes only here, in one step. */
  Object earlier = known_type;
  known_type = type, known = found;
  Py_DecRef(earlier);
  return found;
}

/* Whether the array's memory holds its values. `types` is PLAIN_TYPES of arrays.py. */
static int is_plain(Object types, Object array) {
  Object is_negated = types ? PyDict_GetItem(types, type_of(array)) : NULL;
  if (!is_negated || is_negated == &_Py_NoneStruct) return is_negated != NULL;
  Object answer = PyObject_CallFunctionObjArgs(is_negated, array, NULL);
  Py_DecRef(answer);
  return answer == &_Py_FalseStruct;
}

static void release(Managed *managed) {
  if (managed->release) managed->release(managed);
}

/* Returns the array library's current stream, or 0 if it cannot say. */
static int64_t current_stream(const Exchange *exchange, int32_t device) {
  void *stream;
  if (exchange == &CAPSULES || exchange->current_stream(CUDA_DEVICE, device, &stream) != 0) return 0;
  return stream ? (int64_t)stream : DEFAULT_STREAM;
}

static Object tuple_of(const int64_t *values, int count) {
  if (!values && count) return Py_BuildValue("");
  Object tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; i++) PyTuple_SetItem(tuple, i, PyLong_FromLongLong(values[i]));
  return tuple;
}

static Object describe(const Tensor *tensor, uint64_t flags, int64_t stream) {
  return Py_BuildValue("LiiINNiL", (long long)(tensor->data + tensor->byte_offset),
                       tensor->device_type, tensor->device, tensor->dtype,
                       tuple_of(tensor->shape, tensor->rank), tuple_of(tensor->strides, tensor->rank),
                       (int)(flags & READ_ONLY), (long long)stream);
}

/* read(x) describes a DLPack capsule, or an array with the exchange API, or else returns None. */
static Object read_array(Object self, Object const *arguments, ptrdiff_t count) {
  Object array = arguments[0];
  if (PyCapsule_IsValid(array, "dltensor"))
    return describe(PyCapsule_GetPointer(array, "dltensor"), 0, 0);
  if (PyCapsule_IsValid(array, "dltensor_versioned")) {
    const Managed *managed = PyCapsule_GetPointer(array, "dltensor_versioned");
    return managed->major == 1 ? describe(&managed->tensor, managed->flags, 0) : Py_BuildValue("");
  }
  const Exchange *exchange = exchange_of(array);
  Managed *managed;
  if (!exchange) return Py_BuildValue("");
  if (exchange->export(array, &managed) != 0) return NULL;
  const Tensor *tensor = &managed->tensor;
  int64_t stream = tensor->device_type == CUDA_DEVICE ? current_stream(exchange, tensor->device) : 0;
  Object description = PyErr_Occurred() ? NULL : describe(tensor, managed->flags, stream);
  release(managed);
  return description;
}

static int take_integer(Object object, double lowest, double highest, int64_t *word) {
  if (type_of(object) != &PyLong_Type) return 0;
  *word = PyLong_AsLongLong(object);
  return *word >= lowest && *word <= highest && !(*word == -1 && PyErr_Occurred());
}

static int take_real(Object object, const Rule *rule, int64_t *word) {
  if (type_of(object) != &PyFloat_Type && type_of(object) != &PyLong_Type) return 0;
  double value = PyFloat_AsDouble(object);
  memcpy(word, &value, sizeof value);
  return (fabs(value) <= rule->highest || !isfinite(value)) && !(value == -1 && PyErr_Occurred());
}

/* The driver refuses sizes that are too large, and Python then explains. */
static int take_sizes(Object object, int64_t *words) {
  words[0] = words[1] = words[2] = 1;
  if (type_of(object) != &PyTuple_Type) return take_integer(object, 1, INT32_MAX, words);
  ptrdiff_t rank = PyTuple_Size(object);
  for (ptrdiff_t i = 0; i < rank && i < 3; i++)
    if (!take_integer(PyTuple_GetItem(object, i), 1, INT32_MAX, words + i)) return 0;
  return rank >= 1 && rank <= 3;
}

static int fits(int64_t value, int64_t axis) {
  return axis >= 0 ? value == axis : value >= 0 && value <= -axis;
}

static int take_tensor(const Tensor *tensor, const Rule *rule, int64_t *words) {
  words[0] = (int64_t)(tensor->data + tensor->byte_offset);
  int element_bytes = (rule->dtype >> 8 & 0xff) / 8;
  if (tensor->device_type != CUDA_DEVICE || tensor->dtype != rule->dtype || !tensor->strides ||
      !tensor->data || words[0] & (element_bytes - 1))
    return 0;
  if (rule->kind == POINTER) {
    int64_t dense = 1;
    for (int i = tensor->rank - 1; i >= 0; dense *= tensor->shape[i--])
      if (tensor->shape[i] != 1 && tensor->strides[i] != dense) return 0;
    return 1;
  }
  if (tensor->rank != rule->rank) return 0;
  memcpy(words + 1, tensor->shape, rule->rank * sizeof *words);
  memcpy(words + 1 + rule->rank, tensor->strides, rule->rank * sizeof *words);
  for (int i = 0; i < 2 * rule->rank; i++)
    if (!fits(words[1 + i], rule->axes[i])) return 0;
  return 1;
}

/* Returns the array's device, or -1. Borrowing is quicker, but does not tell what is read-only. */
static int take_array(Object array, const Exchange *library, const Rule *rule, int64_t *words) {
  Tensor borrowed;
  Managed *managed;
  if (library == &CAPSULES) {
    const Tensor *tensor = PyCapsule_GetPointer(array, "dltensor");
    return take_tensor(tensor, rule, words) ? tensor->device : -1;
  }
  if (!rule->writable && library->borrow)
    return library->borrow(array, &borrowed) || !take_tensor(&borrowed, rule, words)
               ? -1
               : borrowed.device;
  if (library->export(array, &managed)) return -1;
  int allowed = !(rule->writable && managed->flags & READ_ONLY);
  int device = allowed && take_tensor(&managed->tensor, rule, words) ? managed->tensor.device : -1;
  release(managed);
  return device;
}

/* Fills `words`. Returns the arrays' one device and writes their one library, or returns -1. */
static int take_arguments(const Plan *plan, Object types, Object given, int64_t *words,
                          const Exchange **library) {
  const Rule *rule = (const Rule *)(plan + 1);
  const int64_t *end = words + MOST_WORDS - GEOMETRY_WORDS;
  int device = -1;
  if (PyTuple_Size(given) != plan->arguments) return -1;
  for (int i = 0; i < plan->arguments; i++) {
    Object argument = PyTuple_GetItem(given, i);
    int taken;
    if (words + 1 + 2 * rule->rank > end) return -1;
    if (rule->kind == INTEGER) {
      taken = take_integer(argument, rule->lowest, rule->highest, words);
    } else if (rule->kind == REAL) {
      taken = take_real(argument, rule, words);
    } else {
      const Exchange *exchange = PyCapsule_IsValid(argument, "dltensor") ? &CAPSULES
                                 : is_plain(types, argument)             ? exchange_of(argument)
                                                                         : NULL;
      int found = exchange ? take_array(argument, exchange, rule, words) : -1;
      taken = found >= 0 && (!*library || (exchange == *library && found == device));
      device = found;
      *library = exchange;
    }
    if (!taken) return -1;
    words += 1 + 2 * rule->rank;
    rule = (const Rule *)(rule->axes + 2 * rule->rank);
  }
  return device;
}

/* launch(plan, arguments, grid, block, shared_mem_bytes, stream), where a stream of 0 is the
 * library's current one. */
static Object launch(Object types, Object const *arguments, ptrdiff_t count) {
  const Plan *plan = (const Plan *)PyBytes_AsString(arguments[0]);
  const Exchange *library = NULL;
  int64_t words[MOST_WORDS], stream;
  int launched = 0;
  int device = take_arguments(plan, types, arguments[1], words + GEOMETRY_WORDS, &library);
  if (device >= 0 && device < MOST_DEVICES && plan->on[device].opened &&
      take_sizes(arguments[2], words) && take_sizes(arguments[3], words + 3) &&
      take_integer(arguments[4], 0, INT32_MAX, words + 6) &&
      take_integer(arguments[5], 0, INT64_MAX, &stream) &&
      (stream || (stream = current_stream(library, device)))) {
    char message[1024];
    /* A launch blocks when the queue is full, so other threads get the interpreter meanwhile. */
    void *thread = PyEval_SaveThread();
    launched = plan->on[device].launch(plan->on[device].opened, stream, words, message) == 0;
    PyEval_RestoreThread(thread);
  }
  if (!launched) PyErr_Clear();
  return PyBool_FromLong(launched);
}

static Method methods[] = {{"read", read_array, METH_FASTCALL}, {"launch", launch, METH_FASTCALL}};

Object rune_checked_launch(Object types) { return PyCFunction_NewEx(methods + 1, types, NULL); }

/* Returns `read`, and a `launch` that knows no types, and so takes only capsules. */
Object rune_functions(void) {
  return Py_BuildValue("NN", PyCFunction_NewEx(methods, NULL, NULL),
                       PyCFunction_NewEx(methods + 1, NULL, NULL));
}
