#pragma once

#include <functional>
#include <string_view>

#include "device.h"
#include "event-channel.h"

namespace rdma_rpc::verbs {

struct Endpoint {
  // An IP address.
  std::string host;
  uint16_t port;
};

struct ConnectionParameters {
  std::string_view private_data;
  uint8_t initiator_depth;
  uint8_t responder_resources;
  uint8_t retry_count;
  uint8_t rnr_retry_count;
};

// An identifier of the connection manager, in the TCP port space. Its steps only begin; their outcomes are events.
class CmId final : public VerbsObject {
 public:
  static constexpr const char* kName = "CM id";

  // Adopts `requested`, the id of a connect request, or without one creates an id.
  explicit CmId(EventChannel& channel, rdma_cm_id* requested = nullptr);

  static uint32_t SerialOf(const rdma_cm_id* id) { return reinterpret_cast<uintptr_t>(id->context); }

  const std::shared_ptr<rdma_cm_id>& raw() const { return id_; }
  std::optional<Endpoint> source() const;
  std::optional<Endpoint> destination() const;

  void SetTrafficClass(uint8_t value) { SetOption(RDMA_OPTION_ID_TOS, value); }
  // The timeout is 4.096 microseconds times two to this power.
  void SetAckTimeout(uint8_t exponent) { SetOption(RDMA_OPTION_ID_ACK_TIMEOUT, exponent); }
  void Bind(const Endpoint& at);
  void Listen(int backlog);
  void ResolveAddress(const Endpoint& to, const std::optional<std::string>& source, int timeout_ms);
  // Returns the step itself, which is safe on any thread. Where ibacm runs, librdmacm waits for its answer.
  std::function<void()> PrepareResolveRoute(int timeout_ms);
  void Connect(const ConnectionParameters& parameters) { Establish("rdma_connect", library().connect, parameters); }
  void Accept(const ConnectionParameters& parameters) { Establish("rdma_accept", library().accept, parameters); }
  void Reject(std::string_view private_data);
  void Disconnect();

 private:
  void SetOption(int option, uint8_t value);
  void Establish(const char* verb, int (*step)(rdma_cm_id*, rdma_conn_param*), const ConnectionParameters& parameters);
  rdma_cm_id* BoundId(const char* verb) const;
  void Release() override { id_.reset(); }

  std::shared_ptr<rdma_cm_id> id_;
};

}  // namespace rdma_rpc::verbs
