#pragma once

#include <napi.h>

#include <cstdint>
#include <memory>
#include <string>

namespace rdma_rpc {

// An opaque JavaScript value that shares ownership of a T until it is collected. It is tagged with its exact type,
// so no other value is ever taken for one.
template <typename T>
class Handle {
 public:
  static Napi::Value New(Napi::Env env, std::shared_ptr<T> object) {
    auto owner = std::make_unique<Owner>(std::move(object));
    auto external = Napi::External<Owner>::New(env, owner.get(), [](Napi::Env, Owner* collected) { delete collected; });
    owner.release();
    const napi_type_tag tag = Tag();
    external.TypeTag(&tag);
    return external;
  }

  // Throws a TypeError for any other value. `what` names the type, as in "a mapping". Moving the result away
  // gives the share up without waiting for the collector.
  static std::shared_ptr<T>& From(Napi::Value value, const char* what) {
    const napi_type_tag tag = Tag();
    if (!value.IsExternal() || !value.As<Napi::External<Owner>>().CheckTypeTag(&tag)) {
      throw Napi::TypeError::New(value.Env(), std::string("Expected ") + what + ".");
    }
    return *value.As<Napi::External<Owner>>().Data();
  }

 private:
  using Owner = std::shared_ptr<T>;

  // An address differs between types, and between two copies of the addon in one process.
  static napi_type_tag Tag() {
    static char anchor;
    return {reinterpret_cast<uintptr_t>(&anchor), 0x72646d612d727063};
  }
};

}  // namespace rdma_rpc
