#include "support/errors.h"

#include <uv.h>

#include <cstdlib>
#include <string>

namespace rdma_rpc {

Napi::Error ToJavaScript(Napi::Env env, const OsError& error) {
  const int negative = -std::abs(error.number);
  char code[48];
  uv_err_name_r(negative, code, sizeof code);
  const std::string detail = error.what();
  const std::string message = std::string(error.call) + ": " + code + (detail.empty() ? "" : ": " + detail);
  Napi::Error result = Napi::Error::New(env, message);
  result.Set("code", Napi::String::New(env, code));
  result.Set("errno", Napi::Number::New(env, negative));
  result.Set("syscall", Napi::String::New(env, error.call));
  return result;
}

}  // namespace rdma_rpc
