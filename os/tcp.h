#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <optional>
#include <string>

#include "os/file_descriptor.h"

/// TCP over IPv4. Every socket closes on exec, and sends small messages at once.
namespace muster::os {

inline constexpr const char* kLoopback = "127.0.0.1";
inline constexpr const char* kAllInterfaces = "0.0.0.0";

std::string dotted(const sockaddr_in& address);
/// The address as a number in the host's byte order, if it is one.
std::optional<std::uint32_t> parse_address(const std::string& text);

/// A socket that is bound with SO_REUSEADDR; with port 0, to any free one. It is empty, with errno set, on
/// failure.
FileDescriptor bind_tcp(const std::string& address, std::uint16_t port);

/// A non-blocking socket that has begun to connect. It is empty, with errno set, if that has failed already.
FileDescriptor connect_tcp(const std::string& address, std::uint16_t port);

/// The next caller of a non-blocking listener. It is empty, with errno set, if there is none.
FileDescriptor accept_tcp(int listener);

/// The near end of a socket.
std::string address_of(int socket);
std::uint16_t port_of(int socket);

}  // namespace muster::os
