/* The few parts of CPython's stable ABI that the bridge uses. Objects stay opaque, so it builds
 * with no headers of Python's, and one build serves every version. */
#include <stddef.h>

typedef void *Object;
typedef struct {
  const char *name;
  void *function;
  int flags;
  const char *doc;
} Method;
/* A function takes (self, args, named), or else (self, arguments, count). */
enum { METH_KEYWORDS = 3, METH_FASTCALL = 0x80 };

Object PyBool_FromLong(long), PyFloat_FromDouble(double), PyLong_FromLongLong(long long);
Object PyLong_FromUnsignedLongLong(unsigned long long), PyUnicode_InternFromString(const char *);
Object PyBytes_FromStringAndSize(const char *, ptrdiff_t), Py_BuildValue(const char *, ...);
Object PyUnicode_DecodeUTF8(const char *, ptrdiff_t, const char *);
Object PyCFunction_NewEx(Method *, Object, Object), PyObject_Type(Object);
Object PyObject_GetAttr(Object, Object), PyObject_GetAttrString(Object, const char *);
Object PyObject_CallFunction(Object, const char *, ...);
Object PyTuple_New(ptrdiff_t), PyTuple_GetItem(Object, ptrdiff_t), PyDict_GetItem(Object, Object);
Object PyObject_Call(Object, Object, Object), PyList_New(ptrdiff_t), PyErr_Occurred(void);
/* It joined the stable ABI in 3.12, and 3.11 exports it unchanged. */
Object PyObject_Vectorcall(Object, Object const *, size_t, Object);
Object PySequence_GetItem(Object, ptrdiff_t);
void *PyMem_Malloc(size_t), PyMem_Free(void *);
ptrdiff_t PyTuple_Size(Object), PySequence_Size(Object), PyDict_Size(Object);
int PyTuple_SetItem(Object, ptrdiff_t, Object), PyDict_SetItem(Object, Object, Object);
int PyList_Append(Object, Object), PyCapsule_IsValid(Object, const char *), PyGILState_Ensure(void);
double PyFloat_AsDouble(Object);
long PyLong_AsLong(Object), PyLong_AsLongAndOverflow(Object, int *);
unsigned long long PyLong_AsUnsignedLongLong(Object);
void *PyCapsule_GetPointer(Object, const char *), *PyEval_SaveThread(void);
void PyEval_RestoreThread(void *), PyGILState_Release(int), Py_IncRef(Object), Py_DecRef(Object);
void PyErr_Clear(void), PyErr_SetObject(Object, Object), PyErr_SetString(Object, const char *);
void PyErr_Fetch(Object *, Object *, Object *), PyErr_Restore(Object, Object, Object);
extern char PyFloat_Type, PyList_Type, PyLong_Type, PyTuple_Type;
extern char _Py_NoneStruct, _Py_TrueStruct, _Py_FalseStruct, _Py_NotImplementedStruct;
extern Object PyExc_ValueError;

#define NONE ((Object)&_Py_NoneStruct)
#define TRUE ((Object)&_Py_TrueStruct)
#define FALSE ((Object)&_Py_FalseStruct)
#define NOT_IMPLEMENTED ((Object)&_Py_NotImplementedStruct)

static inline Object new_ref(Object object) { return Py_IncRef(object), object; }

static inline Object type_of(Object object) {
  Object type = PyObject_Type(object);
  Py_DecRef(type);
  return type;
}

static inline Object call_with(Object function, Object argument) {
  return PyObject_Vectorcall(function, &argument, 1, NULL);
}

static inline long long integer_at(Object tuple, ptrdiff_t index) {
  return PyLong_AsLong(PyTuple_GetItem(tuple, index));
}
