#pragma once

#include <string>

#include <gmock/gmock.h>

namespace muster {

/// Matches a function that throws an `Exception` with `text` in its message.
template <typename Exception>
auto throws(const std::string& text) {
  return testing::ThrowsMessage<Exception>(testing::HasSubstr(text));
}

}  // namespace muster
