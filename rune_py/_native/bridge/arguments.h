/* Parses a call's arguments and launch configuration from Python objects into a Frame. */

/* A call has room for these, and `reserve` adds more for a list. */
enum { MAX_VALUES = 256, MAX_AXES = 1024, AXES_PER_ITEM = 16 };

/* The fields of `table`, the tuple passed to `make_fast_path`. FLAT is None for a list of arrays. */
enum { LIBRARIES, KNOWN_CALLS, NAMES, FLAT, DEFAULTS, FALLBACK, DEFAULT_BLOCK, WRITTEN };

typedef struct {
  RuneLaunch launch;
  RuneFunction function;
  /* allocate(bytes, device, explicit_stream) returns an address and the object that owns it. */
  Object allocate, scratch_owners, error[3];
  int64_t explicit_stream;
  Library library;
  /* The last array's type. */
  Object array_type;
  int count, capacity, axes_left, key_used, unused_names, count_is_argument, written_count;
  RuneAny result, *values;
  Object *written;
  /* Where the next array is described. */
  RuneTensor *tensor;
  int64_t *axes;
  /* A chain of the blocks that `reserve` has allocated. */
  void **blocks;
  struct {
    RuneAny values[MAX_VALUES];
    RuneTensor tensors[MAX_VALUES];
    Object written[MAX_VALUES];
    int64_t axes[MAX_AXES];
  } own;
  uint64_t key[2 * MAX_VALUES + 1];
  char message[RUNE_MESSAGE_BYTES];
} Frame;

/* A Frame is too large to clear whole on every call. */
static void init_frame(Frame *frame) {
  memset(frame, 0, offsetof(Frame, own));
  frame->launch.caller = (RuneCaller){.mark = RUNE_CALLER, .message = frame->message};
  frame->values = frame->own.values, frame->written = frame->own.written;
  frame->tensor = frame->own.tensors, frame->axes = frame->own.axes;
  frame->capacity = MAX_VALUES, frame->axes_left = MAX_AXES;
}

static void free_blocks(Frame *frame) {
  for (void **block = frame->blocks, **next; block; block = next) next = *block, PyMem_Free(block);
}

#define FRAME(name) \
  __attribute__((cleanup(free_blocks))) Frame name; \
  init_frame(&name)

/* Each function below returns 1 on success, or 0 if the fast path does not apply. */

/* Makes room for `more` arrays. Those described so far stay where they are. */
static int reserve(Frame *frame, ptrdiff_t more) {
  if (more > INT32_MAX / 2 / AXES_PER_ITEM - frame->capacity) return 0;
  size_t capacity = frame->capacity + more, axes = frame->axes_left + AXES_PER_ITEM * more;
  size_t each = sizeof(RuneAny) + sizeof(Object) + sizeof(RuneTensor);
  void **block = PyMem_Malloc(sizeof *block + capacity * each + axes * sizeof(int64_t));
  if (!block) return 0;
  *block = frame->blocks, frame->blocks = block;
  frame->values = memcpy(block + 1, frame->values, frame->count * sizeof(RuneAny));
  frame->written =
      memcpy(frame->values + capacity, frame->written, frame->written_count * sizeof(Object));
  frame->tensor = (RuneTensor *)(frame->written + capacity);
  frame->axes = (int64_t *)(frame->tensor + capacity);
  frame->capacity = capacity, frame->axes_left = axes;
  return 1;
}

static int parse_scalar(Object object, RuneAny *value) {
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

/* Appends a value that points to `tensor`, which the caller has filled in. */
static void add_tensor(Frame *frame) {
  RuneTensor *tensor = frame->tensor++;
  frame->axes += 2 * tensor->rank, frame->axes_left -= 2 * tensor->rank;
  frame->values[frame->count++] = (RuneAny){RUNE_TENSOR, 0, (int64_t)tensor};
}

/* The same as `Array.has_dense_rows`, by which a layout is inferred. */
static int has_dense_rows(const RuneTensor *tensor) {
  int last = tensor->rank - 1, is_empty = 0;
  for (int i = 0; i <= last; i++) is_empty |= !tensor->shape[i];
  return last < 0 || is_empty || tensor->shape[last] == 1 || tensor->strides[last] == 1;
}

static int parse_value(Frame *frame, Object libraries, Object object, int is_flat) {
  if (frame->count == frame->capacity || frame->key_used == 2 * MAX_VALUES) return 0;
  uint64_t *key = &frame->key[frame->key_used++];
  Object type = type_of(object);
  Object info = type == frame->array_type ? frame->library.info : PyDict_GetItem(libraries, type);
  if (info) {
    if (!frame->library.info) frame->library = unpack_library(info);
    if (info != frame->library.info) return 0;
    RuneTensor *tensor = frame->tensor;
    int read_only;
    if (!read_tensor(object, &frame->library, is_flat, tensor, frame->axes, frame->axes_left,
                     &read_only) ||
        tensor->device_type != RUNE_CUDA)
      return 0;
    frame->array_type = type, frame->launch.caller.device = tensor->device;
    *key = (uint64_t)tensor->dtype << 32 | tensor->rank << 16 | has_dense_rows(tensor) << 9 |
           read_only << 8 | RUNE_TENSOR;
    add_tensor(frame);
    return 1;
  }
  if (type == &PyTuple_Type) {
    ptrdiff_t fields = PyTuple_Size(object);
    *key = (uint64_t)fields << 8 | 0xff;
    for (ptrdiff_t i = 0; i < fields; i++)
      if (!parse_value(frame, libraries, PyTuple_GetItem(object, i), 0)) return 0;
    return 1;
  }
  RuneAny *value = &frame->values[frame->count++];
  if (!parse_scalar(object, value)) return 0;
  *key = (uint8_t)value->type;
  return 1;
}

/* A list's key is the union of its items', whose dtypes the compiled function checks. */
static int parse_list(Frame *frame, Object libraries, Object list, int is_written) {
  if (type_of(list) != &PyList_Type && type_of(list) != &PyTuple_Type) return 0;
  ptrdiff_t count = PySequence_Size(list);
  if (frame->key_used == 2 * MAX_VALUES || !reserve(frame, count + 1)) return 0;
  frame->values[frame->count++] = (RuneAny){RUNE_INT, 0, count};
  uint64_t key = 0xfe;
  for (ptrdiff_t i = 0; i < count; i++) {
    Object item = PySequence_GetItem(list, i);
    Py_DecRef(item);
    RuneTensor *described = frame->tensor;
    if (!item || type_of(item) == &PyTuple_Type || !parse_value(frame, libraries, item, 0) ||
        frame->tensor == described)
      return 0;
    key |= frame->key[--frame->key_used];
    if (is_written) frame->written[frame->written_count++] = item;
  }
  frame->key[frame->key_used++] = key;
  return 1;
}

static Object find(Object named, Object name) { return named ? PyDict_GetItem(named, name) : NULL; }

/* Returns the call's key, or null if the fast path does not apply. `named` may be null. */
static Object parse_arguments(Frame *frame, Object table, Object given, Object named) {
  Object libraries = PyTuple_GetItem(table, LIBRARIES), wanted = PyTuple_GetItem(table, NAMES);
  Object flat = PyTuple_GetItem(table, FLAT), written = PyTuple_GetItem(table, WRITTEN);
  ptrdiff_t count = PyTuple_Size(wanted), positional = PyTuple_Size(given);
  frame->unused_names = named ? PyDict_Size(named) : 0;
  for (ptrdiff_t i = 0; i < count; i++) {
    Object name = i < positional ? NULL : PyTuple_GetItem(wanted, i);
    Object value = name ? find(named, name) : PyTuple_GetItem(given, i);
    frame->unused_names -= name && value;
    frame->count_is_argument |= name == names.count && value;
    if (!value) value = PyDict_GetItem(PyTuple_GetItem(table, DEFAULTS), name);
    if (!value) return NULL;
    Object is_flat = PyTuple_GetItem(flat, i);
    int is_written = PyTuple_GetItem(written, i) == TRUE && value != NONE;
    if (is_flat == NONE && value != NONE) {
      if (!parse_list(frame, libraries, value, is_written)) return NULL;
      continue;
    }
    if (!parse_value(frame, libraries, value, is_flat == TRUE)) return NULL;
    if (is_written && frame->written_count < frame->capacity)
      frame->written[frame->written_count++] = value;
  }
  if (positional > count || !frame->library.info) return NULL;
  frame->key[frame->key_used++] = frame->launch.caller.device;
  return PyBytes_FromStringAndSize((char *)frame->key, frame->key_used * sizeof *frame->key);
}

static int parse_size(Object object, int64_t lowest, int64_t *size) {
  if (type_of(object) != &PyLong_Type) return 0;
  *size = PyLong_AsLong(object);
  return *size >= lowest && *size <= INT32_MAX;
}

static int parse_dim3(Object object, int64_t *x, int64_t *y, int64_t *z) {
  int64_t *sizes[] = {x, y, z};
  *y = *z = 1;
  if (type_of(object) != &PyTuple_Type) return parse_size(object, 1, x);
  ptrdiff_t rank = PyTuple_Size(object);
  for (ptrdiff_t i = 0; i < rank && i < 3; i++)
    if (!parse_size(PyTuple_GetItem(object, i), 1, sizes[i])) return 0;
  return rank >= 1 && rank <= 3;
}

/* `config` is the grid, the block and the dynamic shared memory. The driver checks their limits. */
static int parse_launch_config(RuneLaunch *launch, Object const *config) {
  return parse_dim3(config[0], &launch->grid_x, &launch->grid_y, &launch->grid_z) &&
         parse_dim3(config[1], &launch->block_x, &launch->block_y, &launch->block_z) &&
         parse_size(config[2], 0, &launch->shared_bytes);
}

/* Parses the launch configuration from keywords, as `KernelCalls.__call__` does. */
static int parse_keywords(Frame *frame, Object named, Object default_block) {
  RuneLaunch *launch = &frame->launch;
  Object grid = find(named, names.grid), block = find(named, names.block);
  Object count = grid ? NULL : find(named, names.count);
  frame->unused_names -= !!grid + !!block + (count && !frame->count_is_argument);
  Object shared = frame->unused_names ? find(named, names.shared_mem_bytes) : NULL;
  frame->unused_names -= !!shared;
  if (!block) block = default_block;
  if (!parse_dim3(block, &launch->block_x, &launch->block_y, &launch->block_z) ||
      (shared && !parse_size(shared, 0, &launch->shared_bytes)))
    return 0;
  if (grid) return parse_dim3(grid, &launch->grid_x, &launch->grid_y, &launch->grid_z);
  if (!count || !parse_size(count, 1, &launch->grid_x)) return 0;
  launch->grid_x = (launch->grid_x + launch->block_x - 1) / launch->block_x;
  return launch->grid_y = launch->grid_z = 1;
}
