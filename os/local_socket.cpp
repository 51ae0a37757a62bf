#include "os/local_socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

namespace muster::os {
namespace {

struct AbstractAddress {
  explicit AbstractAddress(std::string_view name)
      : size(static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 +
                                    name.copy(address.sun_path + 1, sizeof address.sun_path - 1))) {}

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t size;
};

/// A packet's bytes, and room for one descriptor: the kernel drops any more.
struct Envelope {
  Envelope(char* bytes, std::size_t size) : content{bytes, size} {
    header.msg_iov = &content;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = CMSG_LEN(sizeof(int));
  }

  iovec content;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

FileDescriptor packet_socket() { return FileDescriptor(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)); }

}  // namespace

FileDescriptor listen_locally(std::string_view name) {
  const AbstractAddress address(name);
  FileDescriptor socket = packet_socket();
  if (!socket || ::bind(socket.get(), address.get(), address.size) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    throw_errno("cannot listen on a Unix socket");
  }
  return socket;
}

FileDescriptor connect_locally(std::string_view name) {
  const AbstractAddress address(name);
  FileDescriptor socket = packet_socket();
  if (socket && TEMP_FAILURE_RETRY(::connect(socket.get(), address.get(), address.size)) != 0) socket.reset();
  return socket;
}

std::optional<pid_t> peer_of_own_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer.uid == ::geteuid() ? std::optional(peer.pid) : std::nullopt;
}

bool has_hung_up(int socket) {
  pollfd watched{socket, POLLRDHUP, 0};
  return ::poll(&watched, 1, 0) > 0;
}

bool send_packet(int socket, std::string_view bytes, int attached) {
  Envelope envelope(const_cast<char*>(bytes.data()), bytes.size());
  if (attached >= 0) {
    cmsghdr* const rights = CMSG_FIRSTHDR(&envelope.header);
    rights->cmsg_len = CMSG_LEN(sizeof attached);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &attached, sizeof attached);
  } else {
    envelope.header.msg_controllen = 0;
  }
  return TEMP_FAILURE_RETRY(::sendmsg(socket, &envelope.header, MSG_NOSIGNAL)) >= 0;
}

std::optional<Packet> receive_packet(int socket) {
  std::array<char, kMaxPacketSize> buffer;
  Envelope envelope(buffer.data(), buffer.size());
  ssize_t size = 0;
  do {  // A peer that has left something unread shows as ECONNRESET, once, ahead of what it has sent.
    size = ::recvmsg(socket, &envelope.header, MSG_CMSG_CLOEXEC);
  } while (size < 0 && (errno == EINTR || errno == ECONNRESET));
  if (size < 0) return errno == EAGAIN ? std::nullopt : std::optional(Packet{});

  Packet packet{.bytes = std::string(buffer.data(), size)};
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header); rights && rights->cmsg_type == SCM_RIGHTS) {
    int attached = -1;
    std::memcpy(&attached, CMSG_DATA(rights), sizeof attached);
    packet.attached.reset(attached);
  }
  return packet;
}

}  // namespace muster::os
