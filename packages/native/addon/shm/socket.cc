#include "shm/socket.h"

#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstring>

#include "support/binding.h"
#include "support/errors.h"
#include "support/handle.h"

namespace rdma_rpc::shm {
namespace {

constexpr size_t kMaxPacketBytes = 1024;
constexpr char kDoorbell = 0;
// Bounds the time that a peer which floods the socket can take from one turn of the event loop.
constexpr int kMaxDoorbellsSkipped = 1024;

struct Envelope {
  Envelope(const void* bytes, size_t length) : part{const_cast<void*>(bytes), length} {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = control;
    // Without padding, so that the kernel discards every descriptor but the first.
    header.msg_controllen = CMSG_LEN(sizeof(int));
  }

  iovec part;
  msghdr header{};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))]{};
};

// Nothing when there is no packet yet.
std::optional<Socket::Packet> ReadPacket(int fd, int flags) {
  char bytes[kMaxPacketBytes];
  Envelope envelope(bytes, sizeof bytes);
  ssize_t length = recvmsg(fd, &envelope.header, flags | MSG_CMSG_CLOEXEC);
  // A peer that left a doorbell unread causes one ECONNRESET, ahead of the packets that it sent.
  if (length < 0 && errno == ECONNRESET) length = recvmsg(fd, &envelope.header, flags | MSG_CMSG_CLOEXEC);
  if (length < 0) return std::nullopt;
  Socket::Packet packet{std::string(bytes, length), {}, false};
  const cmsghdr* control = CMSG_FIRSTHDR(&envelope.header);
  if (control != nullptr && control->cmsg_type == SCM_RIGHTS && control->cmsg_len == CMSG_LEN(sizeof(int))) {
    int attachment;
    std::memcpy(&attachment, CMSG_DATA(control), sizeof attachment);
    packet.attachment.Reset(attachment);
  }
  packet.lost_attachment = !packet.attachment && (envelope.header.msg_flags & MSG_CTRUNC) != 0;
  return packet;
}

// The kernel discards an attachment for which the process has no free descriptor, and the peer sends each only once.
// So this looks first, and gives up `spare` if need be. It gets that back, since attachments are closed once mapped.
std::optional<Socket::Packet> ReadPacketWithSpare(int fd, UniqueFd& spare) {
  if (!spare) spare.Reset(eventfd(0, EFD_CLOEXEC));
  if (const std::optional<Socket::Packet> peeked = ReadPacket(fd, MSG_PEEK); !peeked) {
    return std::nullopt;
  } else if (peeked->lost_attachment) {
    spare.Reset();
  }
  return ReadPacket(fd, 0);
}

// One for all the open sockets of a thread.
std::shared_ptr<UniqueFd> ShareSpareDescriptor() {
  thread_local std::weak_ptr<UniqueFd> shared;
  std::shared_ptr<UniqueFd> spare = shared.lock();
  if (!spare) shared = spare = std::make_shared<UniqueFd>(eventfd(0, EFD_CLOEXEC));
  return spare;
}

bool IsDoorbell(const Socket::Packet& packet) { return !packet.bytes.empty() && packet.bytes[0] == kDoorbell; }

}  // namespace

Socket::Socket(Napi::Env env, UniqueFd fd, bool listening)
    : Resource(Environment::Of(env)),
      fd_(std::move(fd)),
      watcher_(env, fd_.get(), [this](int events) { OnEvents(events); }),
      listening_(listening),
      spare_(ShareSpareDescriptor()) {}

const std::shared_ptr<Socket>& Socket::From(Napi::Value value) { return Handle<Socket>::From(value, "a socket"); }

// A failure needs no handling: a full socket wakes the peer as well, and a broken one is about to report its end.
void Socket::RingDoorbell() const { send(fd(), &kDoorbell, 1, MSG_NOSIGNAL); }

int Socket::Send(const void* bytes, size_t length, int attachment) const {
  Envelope envelope(bytes, length);
  if (attachment < 0) {
    envelope.header.msg_controllen = 0;
  } else {
    cmsghdr* control = CMSG_FIRSTHDR(&envelope.header);
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    control->cmsg_len = CMSG_LEN(sizeof attachment);
    std::memcpy(CMSG_DATA(control), &attachment, sizeof attachment);
  }
  return sendmsg(fd(), &envelope.header, MSG_NOSIGNAL) < 0 ? errno : 0;
}

void Socket::ReadAhead() {
  if (!fd_) return;
  next_ = ReadPacketWithSpare(fd(), *spare_);
  // For any packet, since it may stand in for a doorbell that found the socket full.
  if (const auto target = doorbell_target_.lock(); target && next_) target->Activate();
}

std::optional<std::string> Socket::Receive() {
  attachment_.Reset();
  for (int skipped = 0; skipped < kMaxDoorbellsSkipped; ++skipped) {
    if (!next_) ReadAhead();
    std::optional<Packet> packet = std::exchange(next_, std::nullopt);
    if (!packet) break;
    if (IsDoorbell(*packet)) continue;
    attachment_ = std::move(packet->attachment);
    return std::move(packet->bytes);
  }
  return std::nullopt;
}

void Socket::OnEvents(int events) {
  if (!listening_ && events == UV_READABLE) {
    if (!next_) ReadAhead();
    if (next_ && IsDoorbell(*next_)) next_.reset();
    if (!next_) return;
  }
  if (on_ready_) on_ready_->Call();
}

void Socket::Close() {
  watcher_.Close();
  fd_.Reset();
  on_ready_.reset();
  next_.reset();
  attachment_.Reset();
  spare_.reset();
}

namespace {

Napi::Value Wrap(Napi::Env env, UniqueFd fd, bool listening) {
  return Handle<Socket>::New(env, std::make_shared<Socket>(env, std::move(fd), listening));
}

// Makes a socket, and binds or connects it to an abstract name.
UniqueFd Open(Napi::Value name_value, const char* syscall, int (*attach)(int, const sockaddr*, socklen_t)) {
  const std::string name = name_value.As<Napi::String>();
  sockaddr_un address{AF_UNIX, {}};
  if (name.size() >= sizeof address.sun_path) throw OsError(syscall, ENAMETOOLONG);
  name.copy(address.sun_path + 1, name.size());
  UniqueFd fd(CheckSystem("socket", socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)));
  const socklen_t length = offsetof(sockaddr_un, sun_path) + 1 + name.size();
  CheckSystem(syscall, attach(fd.get(), reinterpret_cast<sockaddr*>(&address), length));
  return fd;
}

BINDING(Napi::Value, socketListen) {
  UniqueFd fd = Open(arguments[0], "bind", bind);
  CheckSystem("listen", listen(fd.get(), SOMAXCONN));
  return Wrap(arguments.Env(), std::move(fd), true);
}

BINDING(Napi::Value, socketConnect) { return Wrap(arguments.Env(), Open(arguments[0], "connect", connect), false); }

BINDING(Napi::Value, socketAccept) {
  const int fd = accept4(Socket::From(arguments[0])->fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (fd < 0 && errno == EAGAIN) return arguments.Env().Undefined();
  return Wrap(arguments.Env(), UniqueFd(CheckSystem("accept", fd)), false);
}

BINDING(Napi::Value, socketPeer) {
  ucred peer;
  socklen_t length = sizeof peer;
  const int fd = Socket::From(arguments[0])->fd();
  CheckSystem("getsockopt", getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length));
  Napi::Object result = Napi::Object::New(arguments.Env());
  result.Set("uid", peer.uid);
  result.Set("pid", peer.pid);
  return result;
}

BINDING(bool, socketSend) {
  const auto bytes = arguments[1].As<Napi::Uint8Array>();
  const int attachment = arguments[2].As<Napi::Number>();
  const int error = Socket::From(arguments[0])->Send(bytes.Data(), bytes.ByteLength(), attachment);
  if (error != 0 && error != EAGAIN) throw OsError("sendmsg", error);
  return error == 0;
}

BINDING(Napi::Value, socketReceive) {
  const Napi::Env env = arguments.Env();
  const std::optional<std::string> bytes = Socket::From(arguments[0])->Receive();
  return bytes ? Napi::Buffer<char>::Copy(env, bytes->data(), bytes->size()) : env.Undefined();
}

BINDING(int, socketTakeAttachment) { return Socket::From(arguments[0])->TakeAttachment().Release(); }

BINDING(void, socketSetListener) { Socket::From(arguments[0])->SetListener(arguments[1]); }

BINDING(void, socketWatch) {
  const bool readable = arguments[1].As<Napi::Boolean>();
  const bool writable = arguments[2].As<Napi::Boolean>();
  Socket::From(arguments[0])->watcher().Watch((readable ? UV_READABLE : 0) | (writable ? UV_WRITABLE : 0));
}

BINDING(void, socketUnref) { Socket::From(arguments[0])->watcher().KeepProcessAlive(false); }
BINDING(void, socketShutdown) { shutdown(Socket::From(arguments[0])->fd(), SHUT_WR); }
BINDING(void, socketClose) { Socket::From(arguments[0])->Close(); }

}  // namespace
}  // namespace rdma_rpc::shm
