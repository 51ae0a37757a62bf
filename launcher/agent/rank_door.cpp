#include "launcher/agent/rank_door.h"

#include <sys/socket.h>

#include <cerrno>
#include <utility>

#include "launcher/network/cipher.h"
#include "os/local_socket.h"

namespace muster::launcher {
namespace {

constexpr std::size_t kRankTokenBytes = 16;
/// A rank speaks as soon as it has called, so only silent callers can fill this many places.
constexpr std::size_t kMostStrangers = 64;
constexpr std::chrono::milliseconds kAcceptAgainAfter{100};

}  // namespace

RankDoor::RankDoor(EventLoop& loop)
    : loop_(loop),
      name_("muster-agent-" + random_token(kRankTokenBytes)),
      listener_(loop, os::listen_locally(name_)) {
  listener_.when_readable([this] { accept(); });
}

std::string RankDoor::expect(Admit admit) {
  return expected_.emplace(random_token(kRankTokenBytes), std::move(admit)).first->first;
}

void RankDoor::accept() {
  os::FileDescriptor socket(::accept4(listener_.fd(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!socket && (errno == EMFILE || errno == ENFILE))
    return retry_.set(std::chrono::steady_clock::now() + kAcceptAgainAfter, [this] { accept(); });
  listener_.when_readable([this] { accept(); });
  if (!socket || !os::peer_of_own_user(socket.get())) return;
  if (strangers_.size() == kMostStrangers) hear(strangers_.begin());
  const auto stranger = strangers_.emplace(strangers_.end(), loop_, std::move(socket));
  stranger->when_readable([this, stranger] { hear(stranger); });
}

/// Its one chance.
void RankDoor::hear(Strangers::iterator stranger) {
  os::FileDescriptor socket = stranger->release();
  strangers_.erase(stranger);
  os::Packet packet = os::receive_packet(socket.get()).value_or(os::Packet{});
  const std::optional<cluster::RankMessage> message = cluster::message_in(packet.bytes);
  const auto* hello = message ? std::get_if<cluster::Hello>(&*message) : nullptr;
  if (!hello || !expected_.contains(hello->token)) return;
  const pid_t pid = os::peer_of_own_user(socket.get()).value_or(0);
  expected_.at(hello->token)({std::move(socket), pid, *hello, std::move(packet.attached)});
}

}  // namespace muster::launcher
