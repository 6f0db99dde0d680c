#pragma once

#include <napi.h>

#include "support/errors.h"

namespace rdma_rpc {

// A part of the addon adds its functions to the exports by defining one of these at namespace scope:
//   const Module kModule([](Napi::Env env, Napi::Object exports) { Export<Open>(exports, "open"); });
class Module {
 public:
  using Exporter = void (*)(Napi::Env, Napi::Object exports);

  explicit Module(Exporter exporter) : exporter_(exporter), next_(first_) { first_ = this; }

  static void ExportAll(Napi::Env env, Napi::Object exports) {
    for (const Module* module = first_; module != nullptr; module = module->next_) module->exporter_(env, exports);
  }

 private:
  static inline const Module* first_ = nullptr;
  const Exporter exporter_;
  const Module* const next_;
};

template <auto function>
auto TranslatingErrors(const Napi::CallbackInfo& info) {
  try {
    return function(info);
  } catch (const OsError& error) {
    throw ToJavaScript(info.Env(), error);
  }
}

// `function` takes a `const Napi::CallbackInfo&`, and returns a Napi::Value or nothing.
template <auto function>
void Export(Napi::Object exports, const char* name) {
  exports.Set(name, Napi::Function::New<TranslatingErrors<function>>(exports.Env(), name));
}

}  // namespace rdma_rpc
