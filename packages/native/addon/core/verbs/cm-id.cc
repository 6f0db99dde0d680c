#include "availability.h"
#if RDMA_RPC_HAS_VERBS

#include <arpa/inet.h>
#include <net/if.h>

#include "cm-id.h"

namespace rdma_rpc::verbs {
namespace {

class SocketAddress {
 public:
  SocketAddress(const char* verb, const Endpoint& endpoint) {
    const std::string& host = endpoint.host;
    const size_t zone = host.find('%');
    const bool is_text = host.find('\0') == std::string::npos;
    if (is_text && inet_pton(AF_INET, host.c_str(), &v4_.sin_addr) == 1) {
      v4_.sin_family = AF_INET;
    } else if (is_text && inet_pton(AF_INET6, host.substr(0, zone).c_str(), &v6_.sin6_addr) == 1) {
      v6_.sin6_family = AF_INET6;
      if (zone != std::string::npos) v6_.sin6_scope_id = if_nametoindex(host.c_str() + zone + 1);
    } else {
      throw OsError(verb, EINVAL, "the host is not an IP address");
    }
    // The port is in the same place in both families.
    v4_.sin_port = htons(endpoint.port);
  }

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&v6_); }

 private:
  union {
    sockaddr_in v4_;
    sockaddr_in6 v6_{};
  };
};

std::optional<Endpoint> Describe(const sockaddr_in& v4, const sockaddr_in6& v6) {
  char host[INET6_ADDRSTRLEN];
  const void* address = v4.sin_family == AF_INET ? static_cast<const void*>(&v4.sin_addr) : &v6.sin6_addr;
  if (inet_ntop(v4.sin_family, address, host, sizeof host) == nullptr) return std::nullopt;
  return Endpoint{host, ntohs(v4.sin_port)};
}

const void* CheckPrivateData(const char* verb, std::string_view data) {
  if (data.size() > UINT8_MAX) throw OsError(verb, EINVAL, "the private data is too long");
  return data.empty() ? nullptr : data.data();
}

}  // namespace

CmId::CmId(EventChannel& channel, rdma_cm_id* requested) {
  AddParent(channel);
  rdma_cm_id* id = requested;
  if (id == nullptr) Check("rdma_create_id", library().create_id(channel.raw().get(), &id, nullptr, RDMA_PS_TCP));
  // A request inherits its listener's context.
  id->context = SerialAsContext(serial());
  id_.reset(id, [held = channel.raw()](rdma_cm_id* created) { library().destroy_id(created); });
}

std::optional<Endpoint> CmId::source() const { return Describe(id_->route.addr.src_sin, id_->route.addr.src_sin6); }

std::optional<Endpoint> CmId::destination() const {
  return Describe(id_->route.addr.dst_sin, id_->route.addr.dst_sin6);
}

void CmId::SetOption(int option, uint8_t value) {
  Check("rdma_set_option", library().set_option(id_.get(), RDMA_OPTION_ID, option, &value, sizeof value));
}

void CmId::Bind(const Endpoint& at) {
  const char* verb = "rdma_bind_addr";
  Check(verb, library().bind_addr(id_.get(), SocketAddress(verb, at).get()));
}

void CmId::Listen(int backlog) { Check("rdma_listen", library().listen(id_.get(), backlog)); }

void CmId::ResolveAddress(const Endpoint& to, const std::optional<std::string>& source, int timeout_ms) {
  const char* verb = "rdma_resolve_addr";
  SocketAddress destination(verb, to);
  std::optional<SocketAddress> from;
  if (source) from.emplace(verb, Endpoint{*source, 0});
  Check(verb, library().resolve_addr(id_.get(), from ? from->get() : nullptr, destination.get(), timeout_ms));
}

std::function<void()> CmId::PrepareResolveRoute(int timeout_ms) {
  const char* verb = "rdma_resolve_route";
  BoundId(verb);
  return [verb, id = id_, timeout_ms] { Check(verb, library().resolve_route(id.get(), timeout_ms)); };
}

void CmId::Establish(const char* verb, int (*step)(rdma_cm_id*, rdma_conn_param*),
                     const ConnectionParameters& parameters) {
  if (BoundId(verb)->qp == nullptr) throw OsError(verb, EINVAL, "the id has no queue pair");
  rdma_conn_param raw{};
  raw.private_data = CheckPrivateData(verb, parameters.private_data);
  raw.private_data_len = parameters.private_data.size();
  raw.initiator_depth = parameters.initiator_depth;
  raw.responder_resources = parameters.responder_resources;
  raw.retry_count = parameters.retry_count;
  raw.rnr_retry_count = parameters.rnr_retry_count;
  Check(verb, step(id_.get(), &raw));
}

void CmId::Reject(std::string_view private_data) {
  const char* verb = "rdma_reject";
  const void* data = CheckPrivateData(verb, private_data);
  Check(verb, library().reject(BoundId(verb), data, private_data.size()));
}

void CmId::Disconnect() { Check("rdma_disconnect", library().disconnect(BoundId("rdma_disconnect"))); }

// librdmacm follows the id's device without checking that it has one.
rdma_cm_id* CmId::BoundId(const char* verb) const {
  if (id_->verbs == nullptr) throw OsError(verb, EINVAL, "the id is not bound to a device yet");
  return id_.get();
}

}  // namespace rdma_rpc::verbs

#endif
