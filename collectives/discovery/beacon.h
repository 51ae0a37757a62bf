#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "os/file_descriptor.h"

namespace muster::collectives::discovery {

/// mpirun and srun reserve no port for a job. So rank 0 serves the store at any free port, and for as long as
/// it waits for the others, a beacon tells every caller the job's name and that port. Callers send nothing,
/// and go on looking if they find another job or another program.
class Beacon {
 public:
  /// The few ports at which to look for the beacon of `job`, in order. They lie below those that the kernel
  /// hands out.
  static std::vector<std::uint16_t> ports_of(const std::string& job);

  /// The store's port, if `connection` leads to the beacon of `job`.
  static std::optional<std::uint16_t> read(const os::FileDescriptor& connection, const std::string& job);

  /// Listens at the first of `ports` that is free, on every interface if `address` is empty. Throws Error.
  Beacon(const std::string& address, const std::vector<std::uint16_t>& ports, const std::string& job,
         std::uint16_t store_port);
  Beacon(const Beacon&) = delete;
  Beacon& operator=(const Beacon&) = delete;
  ~Beacon();

  std::uint16_t port() const { return port_; }

 private:
  os::FileDescriptor listener_;
  std::uint16_t port_ = 0;
  std::thread answering_;
};

}  // namespace muster::collectives::discovery
