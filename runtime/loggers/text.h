#pragma once

#include <array>
#include <charconv>
#include <string>
#include <type_traits>

#include <muster/hyperparameters.h>
#include <nlohmann/json.hpp>

// Values as the text that loggers pass on. Bytes that are not UTF-8 become U+FFFD.
namespace muster::loggers {

using Json = nlohmann::json;

inline std::string json_text(const Json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

inline std::string as_utf8(const std::string& bytes) { return Json::parse(json_text(bytes)); }

/// A number gets the fewest digits that read back as the same.
inline std::string text_of(const Hyperparameter& value) {
  const auto spell = []<typename T>(const T& held) -> std::string {
    if constexpr (std::is_same_v<T, std::string>) {
      return held;
    } else if constexpr (std::is_same_v<T, bool>) {
      return held ? "true" : "false";
    } else {
      std::array<char, 32> digits{};
      return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), held).ptr};
    }
  };
  return std::visit(spell, value);
}

}  // namespace muster::loggers
