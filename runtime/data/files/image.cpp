#include "runtime/data/files/image.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>
#include <string>

#include <zlib.h>

#include "runtime/data/files/data_file.h"
#include "runtime/data/files/text_file.h"

namespace {

// stb unpacks all that a PNG's stream holds, even gigabytes behind a header of one pixel.
thread_local std::size_t stb_growth_limit = 0;

}  // namespace

// Compiled in and static, so that it neither clashes with a program's own stb nor shares its settings.
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_ONLY_BMP
#define STBI_NO_LINEAR
#define STBI_NO_STDIO
#define STBI_MALLOC(size) std::malloc(size)
#define STBI_REALLOC(block, size) ((size) > stb_growth_limit ? nullptr : std::realloc(block, size))
#define STBI_FREE(block) std::free(block)
#include <stb_image.h>

namespace muster::data {
namespace {

constexpr std::string_view kPngSignature = "\x89PNG\r\n\x1A\n";
constexpr std::string_view kJpegSignature = "\xFF\xD8";
constexpr std::string_view kBmpSignature = "BM";

std::int64_t big_endian(std::string_view bytes) {
  std::int64_t value = 0;
  for (const char byte : bytes) value = value * 256 + static_cast<std::uint8_t>(byte);
  return value;
}

std::int64_t little_endian(std::string_view bytes) {
  return big_endian(std::string(bytes.rbegin(), bytes.rend()));
}

// A file's bytes, with the checks that stb leaves out.
class Encoded {
 public:
  explicit Encoded(const std::filesystem::path& path) : file_(path) {
    if (file_.size() == 0) fail("is empty");
    if (file_.size() > std::numeric_limits<int>::max() / 2) fail("is too large for an image: over 1 GiB");
    bytes_ = file_.read_up_to(0, file_.size());
    if (is_png()) {
      check_png();
    } else if (bytes_.starts_with(kBmpSignature)) {
      if (little_endian(bytes_.substr(2, 4)) > file_.size()) fail("is truncated");
    } else if (bytes_.starts_with(kJpegSignature)) {
      check_jpeg();
    } else {
      fail("is not a JPEG, PNG or BMP image");
    }
    if (stbi_info_from_memory(data(), size(), &width_, &height_, nullptr) == 0)
      fail_to_decode("its header is not understood");
    const std::int64_t pixels = checked_pixels(width_, std::abs(std::int64_t{height_}));  // top-down BMP: < 0
    // A pixel takes up to 8 bytes and a row one more, and stb grows by doubling.
    stb_growth_limit = 2 * (9 * pixels + file_.size()) + (1 << 20);
  }

  bool is_png() const { return bytes_.starts_with(kPngSignature); }
  std::int64_t height() const { return height_; }
  std::int64_t width() const { return width_; }
  /// Of a PNG.
  int bit_depth() const { return bytes_[24]; }
  bool has_palette() const { return bytes_[25] == 3; }
  bool has_colour_channels() const { return bytes_[25] == 2 || bytes_[25] == 6; }

  // stb gives no indices, only their colours. So colour i becomes the grey i.
  void make_palette_grey() {
    std::string chunk("\0\0\3\0PLTE", 8);
    for (int index = 0; index < 256; ++index) chunk.append(3, static_cast<char>(index));
    bytes_.replace(palette_at_, palette_bytes_, chunk + "CRC?");  // which stb skips
  }

  template <typename Element>
  std::unique_ptr<Element, void (*)(void*)> decode(Element* (*load)(const stbi_uc*, int, int*, int*, int*,
                                                                    int),
                                                   int channels) {
    int own_channels = 0;
    Element* pixels = load(data(), size(), &width_, &height_, &own_channels, channels);
    if (pixels) return {pixels, &stbi_image_free};
    const std::string reason = stbi_failure_reason() ? stbi_failure_reason() : "no cause given";
    if (reason == "outofmem") fail("takes more memory to decode than its size warrants, or than there is");
    fail_to_decode(reason);
  }

  [[noreturn]] void fail(const std::string& problem) const { file_.fail(problem); }

 private:
  const stbi_uc* data() const { return reinterpret_cast<const stbi_uc*>(bytes_.data()); }
  int size() const { return static_cast<int>(bytes_.size()); }

  [[noreturn]] void fail_to_decode(const std::string& reason) const {
    fail("is damaged, or of a kind that cannot be decoded: " + reason);
  }

  std::int64_t checked_pixels(std::int64_t width, std::int64_t height) const {
    if (width >= 1 && height >= 1 && width <= kMaxPixels / height) return width * height;
    fail("has " + std::to_string(width) + "x" + std::to_string(height) + " pixels; an image may have 1 to " +
         std::to_string(kMaxPixels));
  }

  // A marker is 0xFF and a code. Most are followed by a length that counts itself, and their data. Some
  // versions of stb fill a truncated image with grey.
  void check_jpeg() const {
    constexpr std::uint8_t kHuffmanTables = 0xC4;
    constexpr std::uint8_t kEnd = 0xD9;
    const std::string_view bytes = bytes_;
    for (std::size_t at = 0; at < bytes.size() - 1; at = bytes.find('\xFF', at + 1)) {
      const auto code = static_cast<std::uint8_t>(bytes[at + 1]);
      if (code == kEnd) return;
      if (code < 0xC0 || (code >= 0xD0 && code < kEnd) || code == 0xFF) continue;
      const auto length = static_cast<std::size_t>(big_endian(bytes.substr(at + 2, 2)));
      if (length < 2 || bytes.size() < at + 2 + length) break;
      if (code == kHuffmanTables) check_huffman_tables(bytes.substr(at + 4, length - 2));
      at += 1 + length;
    }
    fail("is truncated");
  }

  // A table is its number, 16 counts, and as many symbols. Given more than 256, stb 2.27 overruns its array.
  void check_huffman_tables(std::string_view tables) const {
    while (!tables.empty()) {
      std::size_t symbols = 0;
      for (const char count : tables.substr(1, 16)) symbols += static_cast<std::uint8_t>(count);
      if (symbols > 256 || tables.size() < 17 + symbols) fail("is damaged: a Huffman table is too long");
      tables.remove_prefix(17 + symbols);
    }
  }

  // A chunk is its data's length, its name, the data, and a checksum of those two. A name that starts in
  // lower case is of a chunk that does not matter.
  void check_png() {
    for (std::size_t at = kPngSignature.size();;) {
      const std::string_view rest = std::string_view(bytes_).substr(at);
      const auto length = static_cast<std::size_t>(big_endian(rest.substr(0, 4)));
      if (rest.size() < length + 12) fail("is truncated");
      const std::string_view name = rest.substr(4, 4);
      if (at == kPngSignature.size() && (name != "IHDR" || length != 13))
        fail_to_decode("it does not start with a header");
      const auto checksum = static_cast<std::int64_t>(crc32_z(0, data() + at + 4, length + 4));
      if (name[0] < 'a' && checksum != big_endian(rest.substr(length + 8, 4)))
        fail("is damaged: a checksum is wrong");
      if (at == kPngSignature.size())
        checked_pixels(big_endian(rest.substr(8, 4)), big_endian(rest.substr(12, 4)));
      if (name == "IEND") return;
      if (name == "PLTE") {
        palette_at_ = at;
        palette_bytes_ = length + 12;
      }
      at += length + 12;
    }
  }

  DataFile file_;
  std::string bytes_;
  int width_ = 0;
  int height_ = 0;
  std::size_t palette_at_ = 0;
  std::size_t palette_bytes_ = 0;
};

}  // namespace

Image read_image(const std::filesystem::path& path, int channels) {
  Encoded file(path);
  auto pixels = file.decode(&stbi_load_from_memory, channels);
  return {file.height(), file.width(), std::move(pixels)};
}

Mask read_mask(const std::filesystem::path& path) {
  Encoded file(path);
  if (!file.is_png()) file.fail("is not a PNG, which a mask must be");
  if (file.has_palette()) file.make_palette_grey();
  const int channels = file.has_colour_channels() ? 3 : 1;
  const auto values = file.decode(&stbi_load_16_from_memory, channels);

  // stb stretches each depth to the range of 16 bits.
  const int stretch = 0xFFFF / ((1 << (file.has_palette() ? 8 : file.bit_depth())) - 1);
  Mask mask{file.height(), file.width(), std::vector<std::uint16_t>(file.height() * file.width())};
  const std::uint16_t* pixel = values.get();
  for (std::uint16_t& label : mask.labels) {
    if (channels == 3 && (pixel[0] != pixel[1] || pixel[0] != pixel[2]))
      file.fail("has colours, not class numbers: save the mask in grey or with a palette");
    label = static_cast<std::uint16_t>(*pixel / stretch);
    pixel += channels;
  }
  return mask;
}

FileKind kind_of_file(std::string_view name) {
  static constexpr auto kReadable =
      std::to_array<std::string_view>({".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp"});
  static constexpr auto kUnreadable = std::to_array<std::string_view>(
      {".avif", ".gif", ".heic", ".jp2", ".jxl", ".pgm", ".ppm", ".tif", ".tiff", ".webp"});
  const std::string extension = in_lower_case(name.substr(std::min(name.rfind('.'), name.size())));
  if (std::ranges::count(kReadable, extension) > 0) return FileKind::Image;
  return std::ranges::count(kUnreadable, extension) > 0 ? FileKind::UnreadableImage : FileKind::Other;
}

}  // namespace muster::data
