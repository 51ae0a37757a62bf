#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "os/file_descriptor.h"

/// Blocking TCP over IPv4 and IPv6. An address is numeric, and a host is a name or an address.
namespace muster::collectives::discovery {

/// The addresses of those of `hosts` that have any, in order. Throws Error if none has.
std::vector<std::string> addresses_of(const std::vector<std::string>& hosts);

bool is_loopback(const std::string& address);

/// This host's address on the network that leads to `address`, or "" if none does. Nothing is sent.
std::string address_towards(const std::string& address);

/// Listens at `address`, or on every interface if that is empty. The result is empty, with errno set, on
/// failure.
os::FileDescriptor listen_at(const std::string& address, std::uint16_t port);

/// Connecting may take `patience`, and so may each later read. The result is empty, with errno set, on
/// failure.
os::FileDescriptor connect_to(const std::string& address, std::uint16_t port, std::chrono::seconds patience);

}  // namespace muster::collectives::discovery
