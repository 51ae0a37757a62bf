#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include <muster/error.h>

#include "cluster/link_messages.h"

/// Link messages as frames on a byte stream. A frame is its length, the message's index in its variant, and
/// the fields. Every number is 32 bits, little-endian; a string, list or map is its size and its elements.
namespace muster::cluster {

/// Room for the longest command line and environment that Linux allows.
inline constexpr std::size_t kMaxFrameSize = std::size_t{16} << 20;

/// The bytes on a link are not a message. Nothing after them can be trusted.
class LinkError : public Error {
 public:
  using Error::Error;
};

/// Appends the message's frame to `bytes`. `Message` is ToAgent or FromAgent.
template <class Message>
void encode(const Message& message, std::string& bytes);

/// Takes the first frame off the front of `bytes`, unless some of it is still to come. Throws LinkError.
template <class Message>
std::optional<Message> decode(std::string_view& bytes);

}  // namespace muster::cluster
