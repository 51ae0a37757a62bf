#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "formats/job_identity.h"
#include "formats/malformed.h"

// Strict reading of JSON that may be damaged. What reads here throws Malformed.
namespace muster::formats {

using Json = nlohmann::json;

/// Refuses text that is nested more than 32 deep or has more than `max_values`, before it takes any memory.
Json parse_object(std::string_view text, const std::string& what, std::int64_t max_values = 200'000);

const Json& field(const Json& object, const std::string& name, Json::value_t type);
std::int64_t as_count(const Json& value);
std::int64_t count_field(const Json& object, const std::string& name);
std::string text_field(const Json& object, const std::string& name);

/// For text from outside, such as a path, which need not be UTF-8: a string, or else an array of its bytes.
Json encode_bytes(const std::string& text);
std::string decode_bytes(const Json& value);
std::string bytes_field(const Json& object, const std::string& name);

Json encode_job(const JobIdentity& job);
JobIdentity job_field(const Json& object);

}  // namespace muster::formats
