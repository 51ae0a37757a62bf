#include "runtime/data/files/token_file.h"

#include <array>
#include <cstdint>
#include <string>
#include <utility>

#include <muster/error.h>

namespace muster::data {
namespace {

// llm.c's header is 256 int32: a magic number, a version, the number of tokens, and zeros. Returns the bytes
// of a token, or 0 if there is no such header.
int drop_llm_c_header(DataFile& file) {
  constexpr std::int32_t kUint16Magic = 20240520;
  constexpr std::int32_t kUint32Magic = 20240801;
  std::array<std::int32_t, 256> header{};
  file.read_up_to(0, sizeof header).copy(reinterpret_cast<char*>(header.data()), sizeof header);
  if (header[0] != kUint16Magic && header[0] != kUint32Magic) return 0;
  const int token_bytes = header[0] == kUint16Magic ? 2 : 4;
  const std::int64_t tokens = header[2];
  if (tokens < 0 || file.size() != std::int64_t{sizeof header} + tokens * token_bytes) {
    file.fail("is truncated or of another kind: its llm.c header promises " + std::to_string(tokens) +
              " tokens of " + std::to_string(token_bytes) + " bytes");
  }
  file.drop_front(sizeof header);
  return token_bytes;
}

}  // namespace

TokenFile open_tokens(const std::filesystem::path& path, int token_bytes) {
  if (token_bytes != 0 && token_bytes != 2 && token_bytes != 4)
    throw InputError("token_bytes must be 2 or 4, not " + std::to_string(token_bytes));
  DataFile file(path);
  if (file.read_up_to(0, 6) == "\x93NUMPY")
    file.fail("has the header of numpy's `save`; write it with `tofile`");
  if (const int stated = drop_llm_c_header(file); stated != 0) {
    if (token_bytes == 0 || token_bytes == stated) return {std::move(file), stated};
    file.fail("has tokens of " + std::to_string(stated) + " bytes by its llm.c header, but token_bytes is " +
              std::to_string(token_bytes));
  }
  if (token_bytes == 0)
    file.fail("does not say what its tokens are: give token_bytes, 2 for uint16 or 4 for uint32");
  if (file.size() % token_bytes != 0) {
    file.fail("is truncated or of another kind: its " + std::to_string(file.size()) +
              " bytes are no whole number of tokens of " + std::to_string(token_bytes));
  }
  return {std::move(file), token_bytes};
}

}  // namespace muster::data
