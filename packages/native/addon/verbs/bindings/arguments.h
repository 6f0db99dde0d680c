#pragma once

#include <napi.h>

#include <initializer_list>
#include <utility>

#include "core/verbs/library.h"
#include "core/verbs/verbs-object.h"
#include "support/binding.h"
#include "support/errors.h"
#include "support/handle.h"
#include "support/numbers.h"

namespace rdma_rpc::verbs {

inline Napi::Value Wrap(Napi::Env env, std::shared_ptr<VerbsObject> object) {
  return Handle<VerbsObject>::New(env, std::move(object));
}

inline VerbsObject& UnwrapAny(Napi::Value handle) { return *Handle<VerbsObject>::From(handle, "a verbs object"); }

// Throws EBADF, in the name of `verb`, for an object that is closed.
template <typename T>
T& Unwrap(Napi::Value handle, const char* verb) {
  T* object = dynamic_cast<T*>(&UnwrapAny(handle));
  if (object == nullptr) throw Napi::TypeError::New(handle.Env(), std::string("Expected a ") + T::kName + ".");
  if (!object->is_open()) throw OsError(verb, EBADF, std::string("the ") + T::kName + " is closed");
  return *object;
}

// For the library's own arrays, which never reach user code, so that nothing detaches them.
inline Napi::Uint32Array ToWords(Napi::Value value, size_t least) {
  if (!value.IsTypedArray() || value.As<Napi::TypedArray>().TypedArrayType() != napi_uint32_array ||
      value.As<Napi::TypedArray>().ElementLength() < least) {
    throw Napi::TypeError::New(value.Env(), "Expected a Uint32Array of " + std::to_string(least) + " elements.");
  }
  return value.As<Napi::Uint32Array>();
}

inline bool ToBool(Napi::Value value) { return value.As<Napi::Boolean>().Value(); }

// Builds a plain object: `Fields(env)("name", name)("size", size)`.
class Fields {
 public:
  explicit Fields(Napi::Env env) : object_(Napi::Object::New(env)) {}

  template <typename T>
  Fields& operator()(const char* name, const T& value) {
    // Defined, not set, so that no setter of Object.prototype runs in the middle of a binding.
    const Napi::Value converted = Napi::Value::From(object_.Env(), value);
    object_.DefineProperty(Napi::PropertyDescriptor::Value(name, converted, napi_default_jsproperty));
    return *this;
  }
  operator Napi::Value() const { return object_; }

 private:
  Napi::Object object_;
};

template <typename Items, typename Convert>
Napi::Value ToArray(Napi::Env env, const Items& items, Convert convert) {
  Napi::Array array = Napi::Array::New(env);
  uint32_t index = 0;
  for (const auto& item : items) array.Set(index++, Napi::Value(convert(item)));
  return array;
}

}  // namespace rdma_rpc::verbs
