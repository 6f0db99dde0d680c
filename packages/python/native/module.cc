#include <cstring>

#include "binding.h"

namespace rdma_rpc::python {

void RaiseCurrentException() noexcept {
  try {
    throw;
  } catch (const OsError& error) {
    const char* reason = *error.what() != '\0' ? error.what() : std::strerror(error.number);
    if (PyObject* arguments = Py_BuildValue("iss", error.number, reason, error.call)) {
      PyErr_SetObject(PyExc_OSError, arguments);
      Py_DECREF(arguments);
    }
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  }
}

PyMODINIT_FUNC PyInit__native() {
  static PyModuleDef definition{PyModuleDef_HEAD_INIT, "_native", {}, -1, MemoryFunctions(), {}, {}, {}, {}};
  PyObject* module = PyModule_Create(&definition);
  if (module != nullptr && PyModule_AddFunctions(module, VerbsFunctions()) < 0) Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
  // A mapping is safe on any thread, and each ring or verbs object is used by one event loop only.
  if (module != nullptr) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
  return module;
}

}  // namespace rdma_rpc::python
