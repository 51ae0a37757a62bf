#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include <muster/error.h>

namespace muster::data {

/// More than any vocabulary or set of faces has. A higher label is an ID or a mistake.
inline constexpr std::int64_t kMaxClasses = 4'000'000;

/// The names of classes that have only numbers.
inline std::vector<std::string> numbered_classes(std::int64_t count) {
  std::vector<std::string> names;
  names.reserve(count);
  for (std::int64_t number = 0; number < count; ++number) names.push_back(std::to_string(number));
  return names;
}

using ClassNumbers = std::map<std::string, std::int64_t, std::less<>>;

/// Throws InputError if a name comes twice.
inline ClassNumbers numbers_of(const std::vector<std::string>& classes) {
  ClassNumbers numbers;
  for (const std::string& name : classes) {
    if (!numbers.emplace(name, std::ssize(numbers)).second)
      throw InputError("the class '" + name + "' is given twice");
  }
  return numbers;
}

}  // namespace muster::data
