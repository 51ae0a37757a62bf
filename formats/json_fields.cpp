#include "formats/json_fields.h"

#include <limits>
#include <vector>

namespace muster::formats {
namespace {

constexpr int kMaxDepth = 32;

// A parsed value takes some 30 times the memory of its text, and copying or printing one recurses.
void check_extent(std::string_view text, const std::string& what, std::int64_t max_values) {
  std::int64_t depth = 0;
  std::int64_t values = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') quoted = !quoted;
    if (quoted) {
      if (c == '\\') ++i;
      continue;
    }
    if (c == ']' || c == '}') --depth;
    if (c == '[' || c == '{') ++depth;
    if (c == '[' || c == '{' || c == ',') ++values;
    if (depth > kMaxDepth) throw Malformed(what + " is nested too deeply");
    if (values > max_values) throw Malformed(what + " has over " + std::to_string(max_values) + " values");
  }
}

[[noreturn]] void throw_bad_field(const std::string& name) {
  throw Malformed("the field '" + name + "' is missing or of the wrong type");
}

}  // namespace

Json parse_object(std::string_view text, const std::string& what, std::int64_t max_values) {
  check_extent(text, what, max_values);
  Json value = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!value.is_object()) throw Malformed(what + " is not a JSON object");
  return value;
}

const Json& field(const Json& object, const std::string& name, Json::value_t type) {
  const auto found = object.find(name);
  if (found == object.end() || found->type() != type) throw_bad_field(name);
  return *found;
}

std::int64_t as_count(const Json& value) {
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() > std::numeric_limits<std::int64_t>::max()) {
    throw Malformed("a size is not a whole number from 0 to 2^63");
  }
  return value.get<std::int64_t>();
}

std::int64_t count_field(const Json& object, const std::string& name) {
  return as_count(field(object, name, Json::value_t::number_unsigned));
}

std::string text_field(const Json& object, const std::string& name) {
  return field(object, name, Json::value_t::string).get<std::string>();
}

Json encode_bytes(const std::string& text) {
  Json value = text;
  const auto dump = [&](Json::error_handler_t on_bad_byte) {
    return value.dump(-1, ' ', false, on_bad_byte);
  };
  if (dump(Json::error_handler_t::ignore) == dump(Json::error_handler_t::replace)) return value;
  return std::vector<unsigned char>(text.begin(), text.end());
}

std::string decode_bytes(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_array()) throw Malformed("a text is neither a string nor an array of bytes");
  std::string text;
  for (const Json& byte : value) text += static_cast<char>(as_count(byte));
  return text;
}

std::string bytes_field(const Json& object, const std::string& name) {
  if (!object.contains(name)) throw_bad_field(name);
  return decode_bytes(object.at(name));
}

Json encode_job(const JobIdentity& job) {
  return {{"launch", encode_bytes(job.launch)},
          {"attempt", job.attempt},
          {"slurm_job", encode_bytes(job.slurm_job)},
          {"requeues", job.requeues}};
}

JobIdentity job_field(const Json& object) {
  const Json& job = field(object, "job", Json::value_t::object);
  return {.launch = bytes_field(job, "launch"),
          .attempt = count_field(job, "attempt"),
          .slurm_job = bytes_field(job, "slurm_job"),
          .requeues = count_field(job, "requeues")};
}

}  // namespace muster::formats
