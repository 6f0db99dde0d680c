#include <cstdio>
#include <cstdlib>

#include "card.h"

namespace card {
namespace {

// RDMA_RPC_CARD holds every field, as `name=value`, with spaces between them.
std::string Text(const std::string& name) {
  const char* variable = getenv("RDMA_RPC_CARD");
  const std::string fields = std::string(" ") + (variable == nullptr ? "" : variable) + " ";
  const size_t found = fields.find(" " + name + "=");
  if (found == std::string::npos) {
    fprintf(stderr, "card: RDMA_RPC_CARD has no field %s\n", name.c_str());
    abort();
  }
  const size_t start = found + name.size() + 2;
  return fields.substr(start, fields.find(' ', start) - start);
}

uint64_t Limit(const char* name) { return Text(name) == "Infinity" ? UINT64_MAX : std::stoull(Text(name)); }

Profile Read() {
  const std::string transport = Text("transport");
  return {
      .transport = transport == "roce"    ? IBV_TRANSPORT_IB
                   : transport == "iwarp" ? IBV_TRANSPORT_IWARP
                                          : IBV_TRANSPORT_UNSPECIFIED,
      .has_rc = Text("rc") == "true",
      .advertises_windows = Text("windows") != "false",
      .has_windows = Text("windows") == "true" || Text("windows") == "unbindable",
      .has_atomics = Text("atomics") == "true",
      .discards_completions = Text("discardsCompletions") == "true",
      .reports_message_bytes = Text("reportsMessageBytes") == "true",
      .binds_windows = Text("windows") == "true",
      .has_shared_receives = Text("sharedReceives") == "true",
      .clamps_inline = Text("clampsInline") == "true",
      .reuses_keys = Text("reusesKeys") == "true",
      .is_port_up = Text("portUp") == "true",
      .ignores_inline = Text("ignoresInline") == "true",
      .copies_on_fork = Text("copiesOnFork") == "true",
      .post_errors = Text("postErrors"),
      .limited_device = Text("limitedDevice"),
      .vendor_id = Limit("vendorId"),
      .inline_bytes = Limit("inlineBytes"),
      .reads = Limit("reads"),
      .queue_depth = Limit("queueDepth"),
      .completions = Limit("completions"),
      .region_bytes = Limit("regionBytes"),
      .message_bytes = Limit("messageBytes"),
      .locked_bytes = Limit("lockedBytes"),
  };
}

}  // namespace

const Profile& profile() {
  static const auto& profile = *new Profile(Read());
  return profile;
}

const Profile& profile(const ibv_context* context) {
  static const auto& others = *new Profile([] {
    Profile lifted = profile();
    lifted.advertises_windows = lifted.has_windows = lifted.binds_windows = true;
    lifted.message_bytes = UINT64_MAX;
    return lifted;
  }());
  const std::string& limited = profile().limited_device;
  return limited == "all" || limited == context->device->name ? profile() : others;
}

}  // namespace card
