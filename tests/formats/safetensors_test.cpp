#include "formats/safetensors.h"

#include <algorithm>

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "formats/malformed.h"
#include "tests/throws.h"

namespace muster::formats {
namespace {

std::string file_with(const std::string& header, std::size_t data_bytes) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header + std::string(data_bytes, 'x');
}

std::string two_tensors() {
  return encode_safetensors({{"a", "U8", {3}, "abc"}, {"b", "F32", {1, 2}, "12345678"}});
}

RC_GTEST_PROP(Safetensors, DecodesWhatItEncodedWithEveryTensorAligned, ()) {
  const std::vector<std::pair<std::string, std::size_t>> types = {
      {"U8", 1}, {"BF16", 2}, {"F32", 4}, {"I64", 8}};
  const std::string noise = *rc::gen::container<std::string>(1024, rc::gen::arbitrary<char>());
  std::vector<TensorView> tensors;
  for (char name = 'a', end = *rc::gen::inRange('a', 'k'); name < end; ++name) {
    auto [dtype, bytes] = *rc::gen::elementOf(types);
    const auto shape = *rc::gen::container<std::vector<std::int64_t>>(*rc::gen::inRange(0, 4),
                                                                      rc::gen::inRange<std::int64_t>(0, 5));
    for (const std::int64_t extent : shape) bytes *= extent;
    tensors.push_back(
        {name + std::string(".\"é"), dtype, shape, std::string_view(noise).substr(name, bytes)});
  }
  const std::string file = encode_safetensors(tensors);
  const std::vector<TensorView> decoded = decode_safetensors(file);
  RC_ASSERT(decoded == tensors);
  for (const TensorView& tensor : decoded) {
    const auto type = std::ranges::find(types, tensor.dtype, [](const auto& entry) { return entry.first; });
    RC_ASSERT((tensor.data.data() - file.data()) % type->second == 0U);
  }
  std::ranges::reverse(tensors);
  RC_ASSERT(encode_safetensors(tensors) == file);
}

TEST(Safetensors, RefusesEveryTruncation) {
  const std::string file = two_tensors();
  for (std::size_t size = 0; size < file.size(); ++size) {
    EXPECT_THROW(decode_safetensors(std::string_view(file).substr(0, size)), Malformed) << size;
  }
}

RC_GTEST_PROP(Safetensors, ADamagedFileIsRefusedOrStaysInBounds,
              (const std::vector<std::pair<int, char>>& edits)) {
  std::string file = two_tensors();
  for (std::size_t i = 0; i < edits.size() % 4; ++i) file[edits[i].first % file.size()] = edits[i].second;
  try {
    for (const TensorView& tensor : decode_safetensors(file)) {
      RC_ASSERT(tensor.data.data() + tensor.data.size() <= file.data() + file.size());
    }
  } catch (const Malformed& error) {
    RC_ASSERT(!std::string(error.what()).empty());
  }
}

TEST(Safetensors, NamesWhatIsWrongWithAHeader) {
  const std::pair<std::string, std::string> cases[] = {
      {R"([1])", "not a JSON object"},
      {R"({"a":7})", "tensor 'a': the field 'dtype' is missing"},
      {R"({"a":{"dtype":"F99","shape":[1],"data_offsets":[0,4]}})", "'F99' is unknown"},
      {R"({"a":{"dtype":"F32","shape":[-1],"data_offsets":[0,4]}})", "not a whole number"},
      {R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,4]}})", "do not fit its shape"},
      {R"({"a":{"dtype":"F32","shape":[0,4611686018427387904],"data_offsets":[0,0]}})", "too large"},
      {R"({"a":{"dtype":"U8","shape":[3],"data_offsets":[0,3]}})", "bytes after the last tensor"},
      {R"({"a":{"dtype":"F32","shape":[],"data_offsets":[0,4]},"b":{"dtype":"F32","shape":[],"data_offsets":[0,4]}})",
       "overlap"}};
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { decode_safetensors(file_with(entry.first, 4)); }, throws<Malformed>(entry.second));
  }
}

}  // namespace
}  // namespace muster::formats
