#include "launcher/spawn/call_back.h"

#include <algorithm>
#include <sstream>
#include <utility>

#include <muster/error.h>

#include "launcher/network/knock.h"
#include "launcher/words.h"

namespace muster::launcher {
namespace {

constexpr std::string_view kProof = "?";
constexpr std::chrono::seconds kCallTime{20};

}  // namespace

std::string CallBack::text() const { return key + "," + std::to_string(port) + "," + joined(addresses, ","); }

CallBack CallBack::parse(const std::string& text) {
  std::string spaced = text;
  std::ranges::replace(spaced, ',', ' ');
  std::istringstream words(spaced);
  CallBack call;
  words >> call.key >> call.port;
  for (std::string address; words >> address;) call.addresses.push_back(address);
  if (call.addresses.empty()) throw InputError("--agent is for `muster` itself");
  return call;
}

ByteStream call_back(const CallBack& call, const KeyPair& own) {
  std::shared_ptr<StreamFilter> cipher = own.cipher_with(call.key, KeyPair::Side::Caller);
  for (os::FileDescriptor& socket : knock(call.addresses, call.port, call.key, kCallTime, {})) {
    if (!socket) continue;
    if (!os::write_all(socket.get(), own.public_key() + cipher->outgoing(kProof))) break;
    return ByteStream::of_socket(std::move(socket), std::move(cipher));
  }
  throw Error("cannot reach `muster` on port " + std::to_string(call.port) + " of " +
              some_of(call.addresses) +
              "; if a firewall is in the way, give its open ports with --port-range");
}

std::shared_ptr<StreamFilter> verify_introduction(const std::string& introduction, const KeyPair& own) try {
  if (introduction.size() != kIntroductionSize) return nullptr;
  std::shared_ptr<StreamFilter> cipher =
      own.cipher_with(introduction.substr(0, KeyPair::kPublicKeySize), KeyPair::Side::Listener);
  return cipher->incoming(introduction.substr(KeyPair::kPublicKeySize)) == kProof ? cipher : nullptr;
} catch (const cluster::LinkError&) {
  return nullptr;
}

}  // namespace muster::launcher
