#include "verbs-object.h"

#include <algorithm>
#include <atomic>

namespace rdma_rpc::verbs {

uint32_t NextSerial() {
  static std::atomic<uint32_t> last{0};
  const uint32_t serial = ++last;
  return serial == 0 ? NextSerial() : serial;
}

VerbsObject::~VerbsObject() { LeaveParents(); }

void VerbsObject::Close(std::vector<uint32_t>& closed) {
  if (!open_) return;
  open_ = false;
  // The last child may be all that holds this object.
  const auto self = shared_from_this();
  std::vector<std::shared_ptr<VerbsObject>> children;
  for (VerbsObject* child : children_) children.push_back(child->shared_from_this());
  std::partition(children.begin(), children.end(), [](const auto& child) { return !child->closes_last(); });
  for (const auto& child : children) child->Close(closed);
  Release();
  LeaveParents();
  closed.push_back(serial_);
}

void VerbsObject::AddParent(VerbsObject& parent) {
  if (parent.children_.insert(this).second) parents_.push_back(parent.shared_from_this());
}

void VerbsObject::RemoveParent(VerbsObject& parent) {
  if (parent.children_.erase(this) == 0) return;
  parents_.erase(std::find_if(parents_.begin(), parents_.end(), [&](auto& held) { return held.get() == &parent; }));
}

void VerbsObject::LeaveParents() {
  for (const auto& parent : parents_) parent->children_.erase(this);
  parents_.clear();
}

}  // namespace rdma_rpc::verbs
