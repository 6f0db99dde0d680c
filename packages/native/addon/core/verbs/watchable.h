#pragma once

#include "verbs-object.h"

namespace rdma_rpc::verbs {

// An object with events. The program is told that there may be some, and takes them itself, so that no native loop is
// ever running while user code closes things.
class Watchable : public VerbsObject {
 public:
  static constexpr const char* kName = "context, completion queue or event channel";

  virtual std::vector<int> Descriptors() = 0;
  // Call it when a descriptor has become readable, before taking the events.
  virtual void OnReadable() {}

  // Holds a binding's watch on the descriptors until Unwatch or Close.
  void SetWatch(std::shared_ptr<void> watch) { watch_ = std::move(watch); }
  // Must precede the closing of the descriptors, so Release and the destructor of each subclass call it.
  void Unwatch() { watch_.reset(); }

 private:
  std::shared_ptr<void> watch_;
};

}  // namespace rdma_rpc::verbs
