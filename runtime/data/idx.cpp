#include "runtime/data/idx.h"

#include <cerrno>
#include <memory>
#include <string>
#include <system_error>
#include <vector>

#include <ATen/ATen.h>
#include <muster/error.h>
#include <zlib.h>

namespace muster::data {
namespace {

// zlib passes a file that is not gzipped through unchanged.
class Source {
 public:
  explicit Source(const std::filesystem::path& path)
      : path_(path), file_(gzopen(path.c_str(), "rbe"), &gzclose) {
    if (!file_) fail("cannot be read: " + std::generic_category().message(errno));
  }

  // Fewer than `count` bytes only at the end. Memory grows with what is there, not with what a header claims.
  std::vector<std::uint8_t> read(std::size_t count) {
    constexpr std::size_t kPiece = 1 << 20;
    std::vector<std::uint8_t> bytes;
    while (bytes.size() < count) {
      const std::size_t done = bytes.size();
      bytes.resize(count - done > 2 * kPiece ? done + kPiece : count);
      const int got = gzread(file_.get(), bytes.data() + done, static_cast<unsigned>(bytes.size() - done));
      check_stream();
      bytes.resize(done + got);
      if (got == 0) break;
    }
    return bytes;
  }

  [[noreturn]] void fail(const std::string& problem) const { throw InputError(path_ + " " + problem); }

 private:
  void check_stream() const {
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status == Z_ERRNO) fail("cannot be read: " + std::generic_category().message(errno));
    if (status == Z_BUF_ERROR) fail("is truncated: its gzip stream ends early");
    if (status != Z_OK) fail("is damaged: its gzip stream does not decode");
  }

  std::string path_;
  std::unique_ptr<gzFile_s, decltype(&gzclose)> file_;
};

}  // namespace

// Two zero bytes, the element type, the number of dimensions, each dimension in 4 big-endian bytes, the data.
at::Tensor read_idx(const std::filesystem::path& path) {
  constexpr std::uint8_t kUnsignedByte = 0x08;
  Source source(path);
  const std::vector<std::uint8_t> magic = source.read(4);
  if (magic.empty()) source.fail("is empty");
  if (magic.size() < 4 || magic[0] != 0 || magic[1] != 0 || magic[2] != kUnsignedByte || magic[3] == 0) {
    source.fail("is not an IDX file of bytes");
  }
  std::vector<std::int64_t> shape(magic[3]);
  std::int64_t size = 1;
  for (std::int64_t& extent : shape) {
    const std::vector<std::uint8_t> digits = source.read(4);
    if (digits.size() < 4) source.fail("is truncated: it ends inside its header");
    for (const std::uint8_t digit : digits) extent = extent * 256 + digit;
    if (extent == 0) source.fail("holds no data");
    if (__builtin_mul_overflow(size, extent, &size)) source.fail("is damaged: its shape is impossibly large");
  }
  // One byte more, in the same read: zlib misses a truncated checksum if the data just fills the buffer.
  auto bytes = std::make_shared<std::vector<std::uint8_t>>(source.read(static_cast<std::size_t>(size) + 1));
  if (std::ssize(*bytes) < size) {
    source.fail(c10::str("is truncated: it has ", bytes->size(), " of its ", size, " bytes of data"));
  }
  if (std::ssize(*bytes) > size) source.fail("is longer than its header says");
  return at::from_blob(bytes->data(), shape, [bytes](void*) {}, at::kByte);
}

}  // namespace muster::data
