#pragma once

#include <memory>
#include <unordered_set>
#include <vector>

namespace rdma_rpc::verbs {

// A verbs object as JavaScript sees it. A child holds its parents, and closing a parent closes its children first, so
// no order of closing or collection can destroy an object that another still needs. All of it happens on one thread.
//
// What rdma-core allocated is held apart, in a shared_ptr whose deleter holds what that allocation depends on. Work on
// the thread pool keeps such a pointer, and so outlasts a Close safely.
class VerbsObject : public std::enable_shared_from_this<VerbsObject> {
 public:
  VerbsObject(const VerbsObject&) = delete;
  VerbsObject& operator=(const VerbsObject&) = delete;
  virtual ~VerbsObject();

  bool is_open() const { return open_; }
  void Close();

 protected:
  VerbsObject() = default;

  void AddParent(VerbsObject& parent);
  void RemoveParent(VerbsObject& parent);
  // Drops what the destructor would. Runs once, after the children have closed.
  virtual void Release() = 0;

 private:
  void LeaveParents();

  bool open_ = true;
  std::vector<std::shared_ptr<VerbsObject>> parents_;
  std::unordered_set<VerbsObject*> children_;
};

}  // namespace rdma_rpc::verbs
