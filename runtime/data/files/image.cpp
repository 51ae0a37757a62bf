#include "runtime/data/files/image.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>
#include <string>
#include <utility>

#include <zlib.h>

#include "runtime/data/files/jpeg.h"
#include "runtime/data/files/text_file.h"

namespace {

// stb unpacks all that a PNG's stream holds, even gigabytes behind a header of one pixel.
thread_local std::size_t stb_growth_limit = 0;

}  // namespace

// Compiled in and static, so that it neither clashes with a program's own stb nor shares its settings.
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_PNG
#define STBI_ONLY_BMP
#define STBI_NO_LINEAR
#define STBI_NO_STDIO
#define STBI_MALLOC(size) std::calloc(1, size)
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

std::string bytes_of_image(const DataFile& file) {
  if (file.size() == 0) file.fail("is empty");
  if (file.size() > std::numeric_limits<int>::max() / 2) file.fail("is too large for an image: over 1 GiB");
  return file.read_up_to(0, file.size());
}

// The bytes of a PNG or BMP file, with the checks that stb leaves out.
class Encoded {
 public:
  Encoded(const DataFile& file, std::string bytes) : file_(file), bytes_(std::move(bytes)) {
    if (is_png()) {
      check_png();
    } else if (!bytes_.starts_with(kBmpSignature)) {
      fail("is not a JPEG, PNG or BMP image");
    }
    if (stbi_info_from_memory(data(), size(), &width_, &height_, nullptr) == 0)
      fail_to_decode("its header is not understood");
    const std::int64_t rows = std::abs(std::int64_t{height_});  // top-down BMP: < 0
    const std::int64_t pixels = checked_pixels(file_, width_, rows);
    if (!is_png()) check_bmp(rows);
    // A pixel takes up to 8 bytes and a row one more, and stb grows by doubling.
    stb_growth_limit = 2 * (9 * pixels + file_.size()) + (1 << 20);
  }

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

 private:
  bool is_png() const { return bytes_.starts_with(kPngSignature); }
  const stbi_uc* data() const { return reinterpret_cast<const stbi_uc*>(bytes_.data()); }
  int size() const { return static_cast<int>(bytes_.size()); }

  [[noreturn]] void fail(const std::string& problem) const { file_.fail(problem); }
  [[noreturn]] void fail_to_decode(const std::string& reason) const {
    fail(std::string(kUndecodable) + reason);
  }

  // stb reads zeros beyond the end, and the header's own size of the file may be 0. Rows are padded to 32
  // bits.
  void check_bmp(std::int64_t rows) const {
    const auto field = [&](std::size_t at, std::size_t length) {
      if (bytes_.size() < at + length) fail("is truncated");
      return little_endian(std::string_view(bytes_).substr(at, length));
    };
    const bool old_header = field(14, 4) == 12;
    const std::int64_t row_bits = width_ * field(old_header ? 24 : 28, 2);
    const std::int64_t last_row = field(10, 4) + (rows - 1) * ((row_bits + 31) / 32 * 4);
    if (last_row + (row_bits + 7) / 8 > size()) fail("is truncated");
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
        checked_pixels(file_, big_endian(rest.substr(8, 4)), big_endian(rest.substr(12, 4)));
      if (name == "IEND") return;
      if (name == "PLTE") {
        palette_at_ = at;
        palette_bytes_ = length + 12;
      }
      at += length + 12;
    }
  }

  const DataFile& file_;
  std::string bytes_;
  int width_ = 0;
  int height_ = 0;
  std::size_t palette_at_ = 0;
  std::size_t palette_bytes_ = 0;
};

}  // namespace

std::int64_t checked_pixels(const DataFile& file, std::int64_t width, std::int64_t height) {
  if (width >= 1 && height >= 1 && width <= kMaxPixels / height) return width * height;
  file.fail("has " + std::to_string(width) + "x" + std::to_string(height) +
            " pixels; an image may have 1 to " + std::to_string(kMaxPixels));
}

Image read_image(const std::filesystem::path& path, int channels) {
  const DataFile file(path);
  std::string bytes = bytes_of_image(file);
  if (bytes.starts_with(kJpegSignature)) return decode_jpeg(file, bytes, channels);
  Encoded image(file, std::move(bytes));
  auto pixels = image.decode(&stbi_load_from_memory, channels);
  return {image.height(), image.width(), std::move(pixels)};
}

Mask read_mask(const std::filesystem::path& path) {
  const DataFile file(path);
  std::string bytes = bytes_of_image(file);
  if (!bytes.starts_with(kPngSignature)) file.fail("is not a PNG, which a mask must be");
  Encoded png(file, std::move(bytes));
  if (png.has_palette()) png.make_palette_grey();
  const int channels = png.has_colour_channels() ? 3 : 1;
  const auto values = png.decode(&stbi_load_16_from_memory, channels);

  // stb stretches each depth to the range of 16 bits.
  const int stretch = 0xFFFF / ((1 << (png.has_palette() ? 8 : png.bit_depth())) - 1);
  Mask mask{png.height(), png.width(), std::vector<std::uint16_t>(png.height() * png.width())};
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
