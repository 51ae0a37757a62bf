#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "formats/malformed.h"

// Strict reading of JSON that may be damaged. Everything here throws Malformed.
namespace muster::formats {

using Json = nlohmann::json;

inline Json parse_object(std::string_view text, const std::string& what) {
  Json value = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!value.is_object()) throw Malformed(what + " is not a JSON object");
  return value;
}

inline const Json& field(const Json& object, const std::string& name, Json::value_t type) {
  const auto found = object.find(name);
  if (found == object.end() || found->type() != type) {
    throw Malformed("the field '" + name + "' is missing or of the wrong type");
  }
  return *found;
}

inline std::int64_t as_count(const Json& value) {
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() > std::numeric_limits<std::int64_t>::max()) {
    throw Malformed("a size is not a whole number from 0 to 2^63");
  }
  return value.get<std::int64_t>();
}

inline std::int64_t count_field(const Json& object, const std::string& name) {
  return as_count(field(object, name, Json::value_t::number_unsigned));
}

inline std::string text_field(const Json& object, const std::string& name) {
  return field(object, name, Json::value_t::string).get<std::string>();
}

}  // namespace muster::formats
