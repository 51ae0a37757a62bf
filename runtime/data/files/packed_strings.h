#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace muster::data {

/// Strings in one block, each ended by a NUL: a million paths take little more than their letters, and travel
/// as they are.
class PackedStrings {
 public:
  PackedStrings() = default;
  /// From another's bytes().
  explicit PackedStrings(std::string bytes) : bytes_(std::move(bytes)) {
    for (std::size_t start = 0; start < bytes_.size(); start = bytes_.find('\0', start) + 1)
      starts_.push_back(start);
  }
  explicit PackedStrings(const std::vector<std::string>& strings) {
    for (const std::string& text : strings) push_back(text);
  }

  void push_back(std::string_view text) {
    starts_.push_back(bytes_.size());
    bytes_.append(text) += '\0';
  }

  std::int64_t size() const { return std::ssize(starts_); }
  const char* operator[](std::int64_t index) const { return bytes_.data() + starts_[index]; }
  const std::string& bytes() const { return bytes_; }

  std::vector<std::string> unpacked() const {
    std::vector<std::string> strings;
    strings.reserve(starts_.size());
    for (const std::size_t start : starts_) strings.emplace_back(bytes_.data() + start);
    return strings;
  }

 private:
  std::string bytes_;
  std::vector<std::size_t> starts_;
};

}  // namespace muster::data
