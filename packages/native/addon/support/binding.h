#pragma once

#include <napi.h>

#include <type_traits>

#include "support/errors.h"

namespace rdma_rpc {

using Arguments = const Napi::CallbackInfo&;

// One of the addon's exports. Defining it at namespace scope is enough to export it.
class Binding {
 public:
  using Create = Napi::Value (*)(Napi::Env, const char* name);

  Binding(const char* name, Create create) : name_(name), create_(create), next_(first_) { first_ = this; }

  static void ExportAll(Napi::Env env, Napi::Object exports) {
    for (const Binding* at = first_; at != nullptr; at = at->next_) exports.Set(at->name_, at->create_(env, at->name_));
  }

 private:
  static inline const Binding* first_ = nullptr;
  const char* const name_;
  const Create create_;
  const Binding* const next_;
};

// Converts the result of `function`, or its OsError, for JavaScript.
template <auto function>
auto CallBinding(Arguments arguments) {
  try {
    if constexpr (std::is_void_v<decltype(function(arguments))>) {
      function(arguments);
    } else {
      return Napi::Value::From(arguments.Env(), function(arguments));
    }
  } catch (const OsError& error) {
    throw ToJavaScript(arguments.Env(), error);
  }
}

// Begins the definition of a function that JavaScript knows as `name`, and whose parameter is `arguments`:
//   BINDING(bool, isOpen) { return UnwrapAny(arguments[0]).is_open(); }
#define BINDING(Result, name)                                                              \
  Result name##_body(Arguments);                                                           \
  const Binding name##_binding(#name, [](Napi::Env env, const char* text) -> Napi::Value { \
    return Napi::Function::New<CallBinding<name##_body>>(env, text);                       \
  });                                                                                      \
  Result name##_body([[maybe_unused]] Arguments arguments)

}  // namespace rdma_rpc
