#pragma once

// Makes a C++ class the one type of a Python module. It keeps to the stable ABI, so that one wheel serves every
// Python from 3.11 on. The class's constructor and methods take the tuple of their arguments.

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <pthread.h>

#include <cerrno>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace rdma_rpc::python {

// Python's error indicator is set.
struct Raised {};

[[noreturn]] inline void ThrowErrno(const char* call, int number = errno) {
  errno = number;
  PyErr_SetFromErrnoWithFilename(PyExc_OSError, call);
  throw Raised();
}

[[noreturn]] inline void Throw(PyObject* type, const char* message) {
  PyErr_SetString(type, message);
  throw Raised();
}

template <typename... Outputs>
void Parse(PyObject* arguments, const char* format, Outputs*... outputs) {
  if (!PyArg_ParseTuple(arguments, format, outputs...)) throw Raised();
}

// What the formats y* and w* fill.
struct Buffer : Py_buffer {
  Buffer() : Py_buffer{} {}
  Buffer(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(this); }
  uint8_t* data() const { return static_cast<uint8_t*>(buf); }
  size_t size() const { return len; }
};

template <typename Work>
PyObject* Guarded(Work work) {
  try {
    return work();
  } catch (const Raised&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
}

// Counts the forks that led to this process. A child must neither use nor destroy the objects that it inherits.
inline int generation = 0;

template <typename T>
class Binding {
 public:
  template <PyObject* (T::*method)(PyObject*)>
  static PyMethodDef Method(const char* name) {
    const PyCFunction call = [](PyObject* self, PyObject* arguments) {
      return Guarded([&] {
        if (Native(self) == nullptr) Throw(PyExc_ValueError, "It is closed.");
        if (IsInherited(self)) return Py_NewRef(Py_None);
        return (Native(self)->*method)(arguments);
      });
    };
    return {name, call, METH_VARARGS, nullptr};
  }

  // Destroys the C++ object without waiting for the collector.
  static PyMethodDef Close() {
    const PyCFunction call = [](PyObject* self, PyObject*) {
      if (!IsInherited(self)) delete std::exchange(Native(self), nullptr);
      return Py_NewRef(Py_None);
    };
    return {"close", call, METH_NOARGS, nullptr};
  }

  template <typename... Arguments>
  static PyObject* Create(Arguments&&... arguments) {
    T* native = new T(std::forward<Arguments>(arguments)...);
    PyObject* self = PyType_GenericAlloc(type_, 0);
    if (self == nullptr) {
      delete native;
      throw Raised();
    }
    Native(self) = native;
    reinterpret_cast<Object*>(self)->generation = generation;
    return self;
  }

  static PyObject* CreateModule(const char* module_name, const char* type_name, PyMethodDef* methods,
                                PyMethodDef* functions = nullptr) {
    static PyModuleDef definition{PyModuleDef_HEAD_INIT, module_name, {}, -1, functions, {}, {}, {}, {}};
    pthread_atfork(nullptr, nullptr, [] { ++generation; });
    PyType_Slot slots[] = {{Py_tp_new, reinterpret_cast<void*>(New)},
                           {Py_tp_dealloc, reinterpret_cast<void*>(Deallocate)},
                           {Py_tp_methods, methods},
                           {}};
    PyType_Spec spec{type_name, sizeof(Object), 0, Py_TPFLAGS_DEFAULT, slots};
    type_ = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
    PyObject* module = type_ == nullptr ? nullptr : PyModule_Create(&definition);
    if (module != nullptr && PyModule_AddType(module, type_) < 0) Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    // Each object is used by one event loop only.
    if (module != nullptr) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
  }

 private:
  struct Object {
    PyObject base;
    T* native;
    int generation;
  };

  static bool IsInherited(PyObject* self) { return reinterpret_cast<Object*>(self)->generation != generation; }

  static T*& Native(PyObject* self) { return reinterpret_cast<Object*>(self)->native; }

  static PyObject* New(PyTypeObject*, PyObject* arguments, PyObject*) {
    return Guarded([&] { return Create(arguments); });
  }

  static void Deallocate(PyObject* self) {
    if (!IsInherited(self)) delete Native(self);
    PyObject_Free(self);
    Py_DECREF(reinterpret_cast<PyObject*>(type_));
  }

  static inline PyTypeObject* type_ = nullptr;
};

}  // namespace rdma_rpc::python
