#include "collectives/shm/handover.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <functional>
#include <random>
#include <string>
#include <system_error>

namespace muster::collectives::shm {
namespace {

using os::FileDescriptor;

// An address in the abstract namespace, which leaves no file behind.
struct SocketName {
  explicit SocketName(const std::string& name)
      : length(static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 +
                                      name.copy(storage.sun_path + 1, sizeof storage.sun_path - 1))) {}
  const sockaddr* address() const { return reinterpret_cast<const sockaddr*>(&storage); }

  sockaddr_un storage{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t length;
};

// One byte, with room for one descriptor beside it.
struct Envelope {
  Envelope() {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  Envelope(const Envelope&) = delete;
  Envelope& operator=(const Envelope&) = delete;

  char byte = 0;
  iovec part{.iov_base = &byte, .iov_len = 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

std::string unique_name() {
  std::random_device random;
  std::string name = "muster-shm";
  for (int i = 0; i < 4; ++i) name += "-" + std::to_string(random());
  return name;
}

// Every rank has already come when these sockets are used, so a wait on one can be short.
FileDescriptor open_socket() {
  const timeval limit{.tv_sec = 60, .tv_usec = 0};
  FileDescriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket || ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) != 0 ||
      ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) != 0) {
    os::throw_errno("cannot open a Unix socket");
  }
  return socket;
}

bool is_own_user(const FileDescriptor& socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  return ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == ::geteuid();
}

FileDescriptor listen_at(const SocketName& name) {
  FileDescriptor socket = open_socket();
  if (::bind(socket.get(), name.address(), name.length) != 0 || ::listen(socket.get(), SOMAXCONN) != 0) {
    os::throw_errno("cannot listen on a Unix socket");
  }
  return socket;
}

FileDescriptor connect_to(const SocketName& name) {
  FileDescriptor socket = open_socket();
  if (TEMP_FAILURE_RETRY(::connect(socket.get(), name.address(), name.length)) != 0) {
    os::throw_errno("it is not on the host, or in the network namespace, of the first rank");
  }
  if (!is_own_user(socket))
    throw std::system_error(EPERM, std::generic_category(), "the first rank is another user's");
  return socket;
}

void hand_out(const FileDescriptor& listener, int file, int takers) {
  while (takers > 0) {
    const FileDescriptor peer(
        static_cast<int>(TEMP_FAILURE_RETRY(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC))));
    if (!peer) os::throw_errno("cannot accept another rank");
    if (!is_own_user(peer)) continue;
    Envelope envelope;
    cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof file);
    std::memcpy(CMSG_DATA(rights), &file, sizeof file);
    if (::sendmsg(peer.get(), &envelope.header, MSG_NOSIGNAL) < 0) os::throw_errno("cannot send the segment");
    --takers;
  }
}

FileDescriptor take(const FileDescriptor& socket) {
  Envelope envelope;
  errno = ECONNRESET;  // stands if the socket just ends
  const bool received = TEMP_FAILURE_RETRY(::recvmsg(socket.get(), &envelope.header, MSG_CMSG_CLOEXEC)) > 0;
  const cmsghdr* rights = received ? CMSG_FIRSTHDR(&envelope.header) : nullptr;
  if (!rights || rights->cmsg_type != SCM_RIGHTS) os::throw_errno("cannot receive the segment");
  int file = -1;
  std::memcpy(&file, CMSG_DATA(rights), sizeof file);
  return FileDescriptor(file);
}

// Runs one step of the handover on every rank. If it fails on any, all throw Unavailable.
void together(const Rendezvous& rendezvous, const std::string& name, const std::function<void()>& step) {
  std::string problem;
  try {
    step();
  } catch (const std::system_error& error) {
    problem = "rank " + std::to_string(rendezvous.members()[rendezvous.rank()]) + ": " + error.what();
  }
  for (const std::string& any : rendezvous.all_gather(name, problem)) {
    if (!any.empty()) throw Unavailable(any);
  }
}

}  // namespace

std::shared_ptr<Segment> share_segment(const Rendezvous& rendezvous, std::size_t bytes) {
  const bool owner = rendezvous.rank() == 0;
  const SocketName name(rendezvous.all_gather("name", unique_name()).front());
  std::shared_ptr<Segment> segment;
  FileDescriptor socket;

  together(rendezvous, "create", [&] {
    if (!owner) return;
    segment = std::make_shared<Segment>(Segment::create_file());
    segment->reserve(0, bytes);
    socket = listen_at(name);
  });
  together(rendezvous, "connect", [&] {
    if (!owner) socket = connect_to(name);
  });
  together(rendezvous, "attend", [&] {
    if (owner) {
      hand_out(socket, segment->file(), rendezvous.size() - 1);
    } else {
      segment = std::make_shared<Segment>(take(socket));
    }
    segment->attend(rendezvous.rank());
  });
  return segment;
}

}  // namespace muster::collectives::shm
