// The parts of the shm link that cannot be Python: it has no atomics, and some builds, such as conda's, no memfds.

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "binding.h"
#include "ring.h"

namespace rdma_rpc::python {
namespace {

using namespace shm;

PyObject* CreateMemfd(PyObject*, PyObject* arguments) {
  return Guarded([&] {
    long long size;
    Parse(arguments, "L", &size);
    const int fd = memfd_create("rdma-rpc", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0) ThrowErrno("memfd_create");
    if (ftruncate(fd, size) != 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
      const int number = errno;
      close(fd);
      ThrowErrno("ftruncate", number);
    }
    return PyLong_FromLong(fd);
  });
}

PyObject* SealedSize(PyObject*, PyObject* arguments) {
  return Guarded([&] {
    int fd;
    Parse(arguments, "i", &fd);
    const int seals = fcntl(fd, F_GET_SEALS);
    struct stat status;
    const bool is_sealed = seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && fstat(fd, &status) == 0;
    return PyLong_FromLongLong(is_sealed ? status.st_size : 0);
  });
}

PyObject* MakePrivate(PyObject*, PyObject* arguments) {
  return Guarded([&] {
    unsigned long long address, size;
    int fd;
    Parse(arguments, "KKi", &address, &size, &fd);
    const int flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;
    if (mmap(reinterpret_cast<void*>(address), size, PROT_READ | PROT_WRITE, flags, fd, 0) == MAP_FAILED) {
      ThrowErrno("mmap");
    }
    Py_RETURN_NONE;
  });
}

// One end of a pair of rings.
class Rings {
 public:
  explicit Rings(PyObject* arguments) : Rings(Setting(arguments)) {}
  ~Rings() { munmap(area_, sizeof(SharedArea)); }

  PyObject* Send(PyObject* arguments) {
    Buffer batch;
    Parse(arguments, "y*", &batch);
    if (batch.size() == 0 || batch.size() > kMaxBatchBytes) Throw(PyExc_ValueError, "The batch fits no record.");
    const uint32_t start = writer_.start();
    const bool has_room = writer_.MakeRoom(batch.size());
    if (has_room) {
      std::memcpy(outgoing_ + writer_.start(), batch.data(), batch.size());
      writer_.Publish(batch.size());
    }
    // Even without room: the peer must pass the record that skips to the ring's start.
    if (has_room || writer_.start() != start) WakePeer(kWakeForRecord);
    return PyBool_FromLong(has_room);
  }

  PyObject* HasRoom(PyObject* arguments) {
    unsigned length;
    Parse(arguments, "I", &length);
    return PyBool_FromLong(writer_.HasRoom(length));
  }

  PyObject* Take(PyObject* arguments) {
    if (reader_.corrupt() || writer_.corrupt()) return PyLong_FromLong(-1);
    if (!reader_.HasRecord()) return PyLong_FromLong(0);
    Buffer inbox;
    Parse(arguments, "w*", &inbox);
    const uint32_t began = reader_.position();
    uint32_t filled = 0;
    // A peer that keeps writing cannot keep us here for more than a lap.
    while (reader_.Take(inbox.data(), filled, inbox.size()) && reader_.position() - began < kRingBytes) continue;
    reader_.Release();
    WakePeer(kWakeForRoom);
    return PyLong_FromLong(reader_.corrupt() && filled == 0 ? -1 : static_cast<long>(filled));
  }

  PyObject* Arm(PyObject* arguments) {
    int wants_room;
    Parse(arguments, "p", &wants_room);
    own_.wake.store(kWakeForRecord | (wants_room ? kWakeForRoom : 0));
    Py_RETURN_NONE;
  }

  PyObject* Disarm(PyObject*) {
    own_.wake.store(0, std::memory_order_relaxed);
    Py_RETURN_NONE;
  }

  PyObject* SharesCore(PyObject*) {
    const uint32_t word = sched_getcpu() + 1;
    if (own_.core.load() != word) own_.core.store(word);
    return PyBool_FromLong(word != 0 && peer_.core.load() == word && peer_.wake.load() == 0);
  }

 private:
  struct Setting {
    explicit Setting(PyObject* arguments) {
      int memory;
      Parse(arguments, "iip", &memory, &socket, &is_listener);
      area = mmap(nullptr, sizeof(SharedArea), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
      if (area == MAP_FAILED) ThrowErrno("mmap");
    }
    void* area;
    int socket;
    int is_listener;
  };

  explicit Rings(const Setting& setting)
      : area_(static_cast<SharedArea*>(setting.area)),
        socket_(setting.socket),
        own_(area_->ends[!setting.is_listener]),
        peer_(area_->ends[setting.is_listener]),
        outgoing_(area_->rings[!setting.is_listener]),
        writer_(outgoing_, peer_.consumed),
        reader_(area_->rings[setting.is_listener], own_.consumed) {}

  void WakePeer(uint32_t reason) {
    if ((peer_.wake.load() & reason) == 0 || peer_.wake.exchange(0) == 0) return;
    // A full socket wakes the peer anyway, and a closed one is noticed by its reader.
    const char doorbell = 0;
    send(socket_, &doorbell, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  }

  SharedArea* const area_;
  const int socket_;
  EndState& own_;
  EndState& peer_;
  uint8_t* const outgoing_;
  RingWriter writer_;
  RingReader reader_;
};

}  // namespace

PyMODINIT_FUNC PyInit__shm() {
  using Type = Binding<Rings>;
  static PyMethodDef methods[] = {
      Type::Method<&Rings::Send>("send"),
      Type::Method<&Rings::HasRoom>("has_room"),
      Type::Method<&Rings::Take>("take"),
      Type::Method<&Rings::Arm>("arm"),
      Type::Method<&Rings::Disarm>("disarm"),
      Type::Method<&Rings::SharesCore>("shares_core"),
      Type::Close(),
      {},
  };
  static PyMethodDef functions[] = {
      {"create_memfd", CreateMemfd, METH_VARARGS, nullptr},
      {"make_private", MakePrivate, METH_VARARGS, nullptr},
      {"sealed_size", SealedSize, METH_VARARGS, nullptr},
      {},
  };
  return Type::CreateModule("_shm", "rdma_rpc.links._shm.Rings", methods, functions);
}

}  // namespace rdma_rpc::python
