#include "verbs-object.h"

#include <algorithm>

namespace rdma_rpc::verbs {

VerbsObject::~VerbsObject() { LeaveParents(); }

void VerbsObject::Close() {
  if (!open_) return;
  open_ = false;
  // The last child may be all that holds this object.
  const auto self = shared_from_this();
  while (!children_.empty()) (*children_.begin())->Close();
  Release();
  LeaveParents();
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
