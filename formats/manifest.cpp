#include "formats/manifest.h"

#include <algorithm>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "formats/json_fields.h"

namespace muster::formats {

FileDigest FileDigest::of(std::string_view contents) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  const std::uint64_t hash = XXH3_64bits(contents.data(), contents.size());
  std::string hex;
  for (int shift = 60; shift >= 0; shift -= 4) hex += kDigits[(hash >> shift) & 15];
  return {.bytes = std::ssize(contents), .xxh3_64 = hex};
}

bool is_plain_file_name(std::string_view name) {
  return !name.empty() && name.front() != '.' && std::ranges::all_of(name, [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '-' || c == '.';
  });
}

std::string encode_manifest(const Manifest& manifest) {
  Json files = Json::object();
  for (const auto& [name, digest] : manifest.files) {
    files[name] = {{"bytes", digest.bytes}, {"xxh3_64", digest.xxh3_64}};
  }
  const Json json = {{"format_version", kCheckpointFormat},
                     {"step", manifest.step},
                     {"world_size", manifest.world_size},
                     {"conditions", manifest.conditions},
                     {"files", files}};
  return json.dump(2) + "\n";
}

Manifest decode_manifest(std::string_view text) {
  const Json json = parse_object(text, "the manifest");
  const std::int64_t version = count_field(json, "format_version");
  if (version > kCheckpointFormat) {
    throw InputError("it has format version " + std::to_string(version) + " and this Muster reads up to " +
                     std::to_string(kCheckpointFormat) + "; use a newer Muster");
  }
  if (version == 0) throw Malformed("there is no format version 0");

  Manifest manifest{.step = count_field(json, "step"), .world_size = count_field(json, "world_size")};
  const Json& conditions = field(json, "conditions", Json::value_t::object);
  for (const auto& condition : conditions.items()) {
    manifest.conditions[condition.key()] = text_field(conditions, condition.key());
  }
  for (const auto& [name, file] : field(json, "files", Json::value_t::object).items()) {
    if (!is_plain_file_name(name)) throw Malformed("the manifest names a file outside the checkpoint");
    manifest.files[name] = {.bytes = count_field(file, "bytes"), .xxh3_64 = text_field(file, "xxh3_64")};
  }
  return manifest;
}

}  // namespace muster::formats
