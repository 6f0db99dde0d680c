#pragma once

// Exports plain C++ functions to Python, converting their arguments, results and exceptions. It keeps to the stable
// ABI, so that one wheel serves every Python from 3.11 on.

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <limits>
#include <memory>
#include <optional>
#include <string_view>
#include <tuple>
#include <typeinfo>
#include <utility>

#include "core/support/os-error.h"

namespace rdma_rpc::python {

// Each part of the extension lists its functions. The list ends with an empty entry.
PyMethodDef* MemoryFunctions();
PyMethodDef* VerbsFunctions();

// Thrown when Python's error indicator is set.
struct Raised {};

inline PyObject* Checked(PyObject* result) { return result != nullptr ? result : throw Raised(); }

// Other threads run while one of these is in scope.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  // At exit, Python ends a daemon thread here by unwinding it.
  ~WithoutGil() noexcept(false) { PyEval_RestoreThread(state_); }

 private:
  PyThreadState* const state_ = PyEval_SaveThread();
};

// A capsule that shares ownership of a T. It is named after that type, so no other value is ever taken for one.
template <typename T>
PyObject* ToPython(std::shared_ptr<T> object) {
  auto owner = std::make_unique<std::shared_ptr<T>>(std::move(object));
  PyObject* capsule = Checked(PyCapsule_New(owner.get(), typeid(T).name(), [](PyObject* dropped) {
    auto* held = static_cast<std::shared_ptr<T>*>(PyCapsule_GetPointer(dropped, typeid(T).name()));
    // Unmapping and unpinning take time in proportion to the memory.
    const WithoutGil released;
    delete held;
  }));
  owner.release();
  return capsule;
}

inline PyObject* ToPython(PyObject* object) { return object; }
inline PyObject* ToPython(bool value) { return PyBool_FromLong(value); }
inline PyObject* ToPython(int value) { return PyLong_FromLong(value); }
inline PyObject* ToPython(uint32_t value) { return PyLong_FromUnsignedLong(value); }
inline PyObject* ToPython(uint64_t value) { return PyLong_FromUnsignedLongLong(value); }

// Converts one argument, and holds it for the length of the call.
template <typename T, typename = void>
struct Argument;

template <typename T>
struct Argument<T, std::enable_if_t<std::is_integral_v<T>>> {
  explicit Argument(PyObject* object) {
    const unsigned long long wide = PyLong_AsUnsignedLongLong(object);
    if (wide == ULLONG_MAX && PyErr_Occurred() != nullptr) throw Raised();
    if (wide > static_cast<uint64_t>(std::numeric_limits<T>::max())) throw std::invalid_argument("it is too large");
    value = static_cast<T>(wide);
  }
  T value;
};

template <typename T>
struct Argument<std::optional<T>> {
  explicit Argument(PyObject* object) {
    if (object != Py_None) value = Argument<T>(object).value;
  }
  std::optional<T> value;
};

template <>
struct Argument<std::string> {
  explicit Argument(PyObject* object) {
    Py_ssize_t length;
    const char* text = PyUnicode_AsUTF8AndSize(object, &length);
    if (text == nullptr) throw Raised();
    value.assign(text, length);
  }
  std::string value;
};

template <typename T>
struct Argument<std::shared_ptr<T>> {
  explicit Argument(PyObject* object) : value(Unwrap(object)) {}
  static const std::shared_ptr<T>& Unwrap(PyObject* object) {
    void* owner = PyCapsule_GetPointer(object, typeid(T).name());
    return owner != nullptr ? *static_cast<std::shared_ptr<T>*>(owner) : throw Raised();
  }
  const std::shared_ptr<T>& value;
};

template <int kFlags>
struct Buffer {
  uint8_t* data;
  size_t size;
  std::string_view text() const { return {reinterpret_cast<const char*>(data), size}; }
};
using Bytes = Buffer<PyBUF_SIMPLE>;
using WritableBytes = Buffer<PyBUF_WRITABLE>;

template <int kFlags>
struct Argument<Buffer<kFlags>> {
  explicit Argument(PyObject* object) {
    if (PyObject_GetBuffer(object, &view, kFlags) != 0) throw Raised();
    value = {static_cast<uint8_t*>(view.buf), static_cast<size_t>(view.len)};
  }
  Argument(const Argument&) = delete;
  ~Argument() { PyBuffer_Release(&view); }
  Py_buffer view;
  Buffer<kFlags> value;
};

template <typename Result, typename... Parameters, size_t... kIndexes>
PyObject* Invoke(Result (*function)(Parameters...), [[maybe_unused]] PyObject* const* objects,
                 std::index_sequence<kIndexes...>) {
  if constexpr (std::is_void_v<Result>) {
    function(Argument<std::decay_t<Parameters>>(objects[kIndexes]).value...);
    return Py_NewRef(Py_None);
  } else {
    return ToPython(function(Argument<std::decay_t<Parameters>>(objects[kIndexes]).value...));
  }
}

template <typename Result, typename... Parameters>
PyObject* Invoke(Result (*function)(Parameters...), PyObject* const* objects, size_t count) {
  if (count != sizeof...(Parameters)) throw std::invalid_argument("the number of arguments is wrong");
  return Invoke(function, objects, std::index_sequence_for<Parameters...>());
}

// Sets Python's error indicator from the C++ exception that is being handled.
void RaiseCurrentException() noexcept;

template <auto function>
PyObject* Call(PyObject*, PyObject* const* objects, Py_ssize_t count) {
  try {
    return Invoke(function, objects, count);
  } catch (const Raised&) {
  } catch (const std::exception&) {
    // Not `...`: Python ends a daemon thread at exit by unwinding it, which must not be caught.
    RaiseCurrentException();
  }
  return nullptr;
}

template <auto function>
PyMethodDef Export(const char* name) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(Call<function>)), METH_FASTCALL, nullptr};
}

}  // namespace rdma_rpc::python
