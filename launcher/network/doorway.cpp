#include "launcher/network/doorway.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>

#include "os/tcp.h"

namespace muster::launcher {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kPatience{30};
constexpr std::size_t kMostSaid = 4096;
constexpr std::chrono::milliseconds kRetryTime{100};

os::FileDescriptor listen_at(const std::string& address, std::uint16_t port) {
  os::FileDescriptor socket = os::bind_tcp(address, port);
  if (!socket || ::listen(socket.get(), SOMAXCONN) != 0) os::throw_errno("cannot listen on " + address);
  return socket;
}

}  // namespace

Doorway::Doorway(EventLoop& loop, const std::string& address, std::uint16_t port, Rules rules)
    : loop_(loop), rules_(std::move(rules)), listener_(loop, listen_at(address, port)) {
  listener_.when_readable([this] { accept(); });
}

std::uint16_t Doorway::port() const { return os::port_of(listener_.fd()); }

void Doorway::reconsider() {
  for (auto caller = callers_.begin(); caller != callers_.end();) judge(caller++);
}

void Doorway::accept() {
  os::FileDescriptor socket = os::accept_tcp(listener_.fd());
  if (!socket && (errno == EMFILE || errno == ENFILE)) {
    if (callers_.empty()) return retry_.set(Clock::now() + kRetryTime, [this] { accept(); });
    callers_.pop_front();
  }
  listener_.when_readable([this] { accept(); });
  if (!socket || ::send(socket.get(), rules_.greeting.data(), rules_.greeting.size(), MSG_NOSIGNAL) < 0)
    return;
  const auto caller = callers_.emplace(callers_.end(), loop_, std::move(socket));
  caller->patience.set(Clock::now() + kPatience, [this, caller] { callers_.erase(caller); });
  listen_to(caller);
}

void Doorway::listen_to(Callers::iterator caller) {
  caller->socket.when_readable([this, caller] {
    std::array<char, kMostSaid> buffer;
    const ssize_t size = ::read(caller->socket.fd(), buffer.data(), kMostSaid - caller->said.size());
    if (size == 0 || (size < 0 && errno != EAGAIN)) {
      callers_.erase(caller);
      return;
    }
    if (size > 0) caller->said.append(buffer.data(), size);
    if (judge(caller)) listen_to(caller);
  });
}

bool Doorway::judge(Callers::iterator caller) {
  const Verdict verdict = caller->said.empty() ? Verdict::Wait : rules_.judge(caller->said);
  if (verdict == Verdict::Wait) return true;
  if (verdict == Verdict::Admit) rules_.admit(caller->socket.release(), caller->said);
  callers_.erase(caller);
  return false;
}

}  // namespace muster::launcher
