#include "support/errors.h"

#include <uv.h>

#include <cstdlib>
#include <string>

namespace rdma_rpc {

Napi::Error SystemError(Napi::Env env, const char* syscall, int error) {
  const int negative = -std::abs(error);
  char code[48];
  uv_err_name_r(negative, code, sizeof code);
  Napi::Error result = Napi::Error::New(env, std::string(syscall) + ": " + code);
  result.Set("code", Napi::String::New(env, code));
  result.Set("errno", Napi::Number::New(env, negative));
  result.Set("syscall", Napi::String::New(env, syscall));
  return result;
}

}  // namespace rdma_rpc
