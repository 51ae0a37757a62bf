#pragma once

#include <sys/types.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "os/file_descriptor.h"

/// Unix sockets that carry packets. Their names are abstract: no file stands for them, and every process that
/// shares this one's network can call. All descriptors close on exec.
namespace muster::os {

inline constexpr std::size_t kMaxPacketSize = 32'768;

/// Throws std::system_error.
FileDescriptor listen_locally(std::string_view name);
/// Empty, with errno set, if nobody listens.
FileDescriptor connect_locally(std::string_view name);

/// The process at the other end, if it is this user's. One that is out of this process's sight is 0.
std::optional<pid_t> peer_of_own_user(int socket);
bool has_hung_up(int socket);

/// Sends a copy of the descriptor `attached` along, if there is one. Returns false, with errno set, if it
/// fails. It raises no SIGPIPE.
bool send_packet(int socket, std::string_view bytes, int attached = -1);

struct Packet {
  /// Empty at the end of the stream. What goes beyond kMaxPacketSize is cut off.
  std::string bytes{};
  FileDescriptor attached{};
};

/// Nothing, if the socket is non-blocking and no packet has come.
std::optional<Packet> receive_packet(int socket);

}  // namespace muster::os
