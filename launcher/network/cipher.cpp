#include "launcher/network/cipher.h"

#include <sodium.h>
#include <unistd.h>

#include <span>
#include <vector>

#include "cluster/link_codec.h"

namespace muster::launcher {
namespace {

using cluster::LinkError;
using Key = std::array<std::uint8_t, crypto_kx_SESSIONKEYBYTES>;

constexpr std::size_t kLengthSize = 2;
constexpr std::size_t kLongestRecord = 0xffff;

std::string in_hex(std::span<const std::uint8_t> bytes) {
  std::string text(2 * bytes.size() + 1, '\0');
  ::sodium_bin2hex(text.data(), text.size(), bytes.data(), bytes.size());
  text.pop_back();
  return text;
}

std::uint8_t* raw(std::string& text, std::size_t at) {
  return reinterpret_cast<std::uint8_t*>(text.data()) + at;
}

/// One direction of a stream. Each record's nonce is its number, so one out of place does not open.
struct Direction {
  const std::uint8_t* next_nonce() {
    ::sodium_increment(nonce.data(), nonce.size());
    return nonce.data();
  }

  Key key{};
  std::array<std::uint8_t, crypto_secretbox_NONCEBYTES> nonce{};
};

/// A record is the length of its text in two bytes, and the text in a secretbox.
class Cipher final : public StreamFilter {
 public:
  Direction in;
  Direction out;

  std::string outgoing(std::string_view bytes) override {
    std::string records;
    for (; !bytes.empty(); bytes.remove_prefix(std::min(bytes.size(), kLongestRecord))) {
      const std::size_t size = std::min(bytes.size(), kLongestRecord);
      records += {static_cast<char>(size), static_cast<char>(size >> 8)};
      const std::size_t at = records.size();
      records.resize(at + crypto_secretbox_MACBYTES + size);
      ::crypto_secretbox_easy(raw(records, at), reinterpret_cast<const std::uint8_t*>(bytes.data()), size,
                              out.next_nonce(), out.key.data());
    }
    return records;
  }

  std::string incoming(std::string_view bytes) override {
    unread_ += bytes;
    std::string text;
    std::size_t at = 0;
    while (unread_.size() - at >= kLengthSize) {
      const std::size_t size = *raw(unread_, at) + (std::size_t{*raw(unread_, at + 1)} << 8);
      const std::size_t boxed = crypto_secretbox_MACBYTES + size;
      if (unread_.size() - at < kLengthSize + boxed) break;
      text.resize(text.size() + size);
      if (::crypto_secretbox_open_easy(raw(text, text.size() - size), raw(unread_, at + kLengthSize), boxed,
                                       in.next_nonce(), in.key.data()) != 0) {
        throw LinkError("a message is not authentic");
      }
      at += kLengthSize + boxed;
    }
    unread_.erase(0, at);
    return text;
  }

 private:
  std::string unread_;
};

}  // namespace

std::string random_token(std::size_t bytes) {
  std::vector<std::uint8_t> token(bytes);
  if (::getentropy(token.data(), token.size()) != 0) os::throw_errno("cannot get random bytes");
  return in_hex(token);
}

KeyPair::KeyPair() {
  if (::sodium_init() < 0) throw Error("libsodium cannot start");
  ::crypto_kx_keypair(public_.data(), secret_.data());
}

std::string KeyPair::public_key() const { return in_hex(public_); }

std::unique_ptr<StreamFilter> KeyPair::cipher_with(std::string_view peer_key, Side side) const {
  const auto agree = side == Side::Caller ? ::crypto_kx_client_session_keys : ::crypto_kx_server_session_keys;
  std::array<std::uint8_t, crypto_kx_PUBLICKEYBYTES> peer{};
  auto cipher = std::make_unique<Cipher>();
  if (peer_key.size() != kPublicKeySize ||
      ::sodium_hex2bin(peer.data(), peer.size(), peer_key.data(), peer_key.size(), nullptr, nullptr,
                       nullptr) != 0 ||
      agree(cipher->in.key.data(), cipher->out.key.data(), public_.data(), secret_.data(), peer.data()) !=
          0) {
    throw LinkError("a public key is malformed");
  }
  return cipher;
}

}  // namespace muster::launcher
