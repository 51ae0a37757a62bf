#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "launcher/io/link.h"

/// Secrets, and the encryption of a link that does not ride on ssh. libsodium does the work.
namespace muster::launcher {

/// This many random bytes, in hexadecimal.
std::string random_token(std::size_t bytes);

/// An X25519 key pair for one job. The secret half never leaves its process.
class KeyPair {
 public:
  static constexpr std::size_t kPublicKeySize = 64;
  enum class Side { Caller, Listener };

  KeyPair();

  /// In hexadecimal.
  std::string public_key() const;

  /// Encrypts and authenticates a stream to the owner of `peer_key`, who must be on the other side. Its
  /// incoming() throws cluster::LinkError for bytes that were forged, changed, reordered or repeated. Use it
  /// for one stream only. Throws cluster::LinkError if `peer_key` is no key.
  std::unique_ptr<StreamFilter> cipher_with(std::string_view peer_key, Side side) const;

 private:
  std::array<std::uint8_t, 32> public_{};
  std::array<std::uint8_t, 32> secret_{};
};

}  // namespace muster::launcher
