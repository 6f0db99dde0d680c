#pragma once

#include <cstdint>
#include <memory>
#include <unordered_set>
#include <vector>

namespace rdma_rpc::verbs {

// A number that no other object of the process has, for where a pointer could dangle or be reused. Never 0.
uint32_t NextSerial();
inline void* SerialAsContext(uint32_t serial) { return reinterpret_cast<void*>(uintptr_t{serial}); }
inline uint32_t ContextAsSerial(void* context) { return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(context)); }

// A verbs object as a program sees it. A child holds its parents, and closing a parent closes its children first, so
// no order of closing or collection can destroy an object that another still needs. All of it happens on one thread.
// This is the only record of that order: the program learns from Close what has closed.
//
// What rdma-core allocated is held apart, in a shared_ptr whose deleter holds what that allocation depends on. Work on
// another thread keeps such a pointer, and so outlasts a Close safely.
class VerbsObject : public std::enable_shared_from_this<VerbsObject> {
 public:
  VerbsObject(const VerbsObject&) = delete;
  VerbsObject& operator=(const VerbsObject&) = delete;
  virtual ~VerbsObject();

  bool is_open() const { return open_; }
  uint32_t serial() const { return serial_; }
  // Appends the serials of all that it closes, children first.
  void Close(std::vector<uint32_t>& closed);
  void AddParent(VerbsObject& parent);

 protected:
  explicit VerbsObject(uint32_t serial = NextSerial()) : serial_(serial) {}

  void RemoveParent(VerbsObject& parent);
  // Drops what the destructor would. Runs once, after the children have closed.
  virtual void Release() = 0;
  // Whether it outlasts its parent's other children.
  virtual bool closes_last() const { return false; }

 private:
  void LeaveParents();

  const uint32_t serial_;
  bool open_ = true;
  std::vector<std::shared_ptr<VerbsObject>> parents_;
  std::unordered_set<VerbsObject*> children_;
};

template <typename T>
std::shared_ptr<T> Share(T& object) {
  return std::static_pointer_cast<T>(object.shared_from_this());
}

}  // namespace rdma_rpc::verbs
