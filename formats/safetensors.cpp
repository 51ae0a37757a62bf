#include "formats/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "formats/json_fields.h"

namespace muster::formats {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr std::size_t kLengthBytes = 8;
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // the limit of the reference reader
constexpr std::string_view kMetadata = "__metadata__";

std::int64_t element_size(std::string_view dtype) {
  constexpr std::pair<std::string_view, int> kSizes[] = {
      {"BOOL", 1}, {"U8", 1},  {"I8", 1},   {"F8_E5M2", 1}, {"F8_E4M3", 1}, {"U16", 2},
      {"I16", 2},  {"F16", 2}, {"BF16", 2}, {"U32", 4},     {"I32", 4},     {"F32", 4},
      {"U64", 8},  {"I64", 8}, {"F64", 8},  {"C64", 8}};
  for (const auto& [name, size] : kSizes) {
    if (name == dtype) return size;
  }
  throw Malformed("the element type '" + std::string(dtype) + "' is unknown");
}

std::int64_t byte_size(const TensorView& tensor) {
  std::int64_t size = element_size(tensor.dtype);
  // Zeros are left out of the product, so that the strides of an empty tensor cannot overflow either.
  for (const std::int64_t extent : tensor.shape) {
    if (extent != 0 && __builtin_mul_overflow(size, extent, &size)) throw Malformed("its shape is too large");
  }
  return std::ranges::count(tensor.shape, 0) > 0 ? 0 : size;
}

TensorView decode_entry(const std::string& name, const Json& entry, std::string_view data) try {
  TensorView tensor{.name = name, .dtype = text_field(entry, "dtype"), .shape = {}, .data = {}};
  for (const Json& extent : field(entry, "shape", Json::value_t::array))
    tensor.shape.push_back(as_count(extent));
  const Json& offsets = field(entry, "data_offsets", Json::value_t::array);
  if (offsets.size() != 2) throw Malformed("it needs two offsets");
  const std::int64_t begin = as_count(offsets[0]);
  const std::int64_t end = as_count(offsets[1]);
  if (end - begin != byte_size(tensor)) throw Malformed("its offsets do not fit its shape");
  if (std::cmp_greater(end, data.size())) throw Malformed("the file ends before it does");
  tensor.data = data.substr(begin, end - begin);
  return tensor;
} catch (const Malformed& error) {
  throw Malformed("tensor '" + name + "': " + error.what());
}

// Overlapping tensors would let a small file claim any amount of memory.
void check_packed(const std::vector<TensorView>& tensors, std::string_view data) {
  std::vector<std::pair<const char*, std::size_t>> ranges;
  ranges.reserve(tensors.size());
  for (const TensorView& tensor : tensors) ranges.emplace_back(tensor.data.data(), tensor.data.size());
  std::ranges::sort(ranges);
  const char* next = data.data();
  for (const auto& [begin, size] : ranges) {
    if (begin != next) throw Malformed("its tensors overlap or leave a gap");
    next += size;
  }
  if (next != data.data() + data.size()) throw Malformed("it has bytes after the last tensor");
}

}  // namespace

std::string encode_safetensors(std::vector<TensorView> tensors) {
  // With the widest elements first, every tensor is aligned.
  std::ranges::sort(tensors, {}, [](const TensorView& tensor) {
    return std::pair(-element_size(tensor.dtype), std::string_view(tensor.name));
  });
  Json entries = {{kMetadata, {{"format", "pt"}}}};  // Hugging Face's loaders look for this
  std::size_t offset = 0;
  for (const TensorView& tensor : tensors) {
    if (entries.contains(tensor.name)) throw Error("the tensor name '" + tensor.name + "' is taken");
    entries[tensor.name] = {{"dtype", tensor.dtype},
                            {"shape", tensor.shape},
                            {"data_offsets", {offset, offset + tensor.data.size()}}};
    offset += tensor.data.size();
  }
  std::string header = entries.dump();
  header.resize((header.size() + 7) / 8 * 8, ' ');

  const std::uint64_t length = header.size();
  std::string bytes(reinterpret_cast<const char*>(&length), kLengthBytes);
  bytes.reserve(kLengthBytes + length + offset);
  bytes += header;
  for (const TensorView& tensor : tensors) bytes += tensor.data;
  return bytes;
}

std::vector<TensorView> decode_safetensors(std::string_view bytes) {
  if (bytes.size() < kLengthBytes) throw Malformed("it is too short to have a header");
  std::uint64_t length = 0;
  std::memcpy(&length, bytes.data(), kLengthBytes);
  bytes.remove_prefix(kLengthBytes);
  if (length > kMaxHeaderBytes)
    throw Malformed("it does not start with the length of a header (100 MB at most)");
  if (length > bytes.size()) throw Malformed("it ends inside its header");

  const Json entries = parse_object(bytes.substr(0, length), "its header");
  const std::string_view data = bytes.substr(length);
  std::vector<TensorView> tensors;
  for (const auto& [name, entry] : entries.items()) {
    if (name != kMetadata) tensors.push_back(decode_entry(name, entry, data));
  }
  check_packed(tensors, data);
  return tensors;
}

}  // namespace muster::formats
