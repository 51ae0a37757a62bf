#include "runtime/data/files/idx.h"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <memory>
#include <system_error>
#include <utility>

#include <muster/error.h>
#include <zlib.h>

namespace muster::data {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little);

// zlib passes a file that is not gzipped through unchanged.
class Stream {
 public:
  explicit Stream(const DataFile& file) : file_(file), stream_(gzopen(file.name().c_str(), "rbe"), &gzclose) {
    if (!stream_) throw_read_error(file.name(), errno);
  }

  bool is_packed() { return gzdirect(stream_.get()) == 0; }

  // Fewer than `count` bytes only at the end.
  std::string read(std::int64_t count) {
    std::string bytes(count, '\0');
    const int got = gzread(stream_.get(), bytes.data(), static_cast<unsigned>(count));
    int status = Z_OK;
    gzerror(stream_.get(), &status);
    if (status == Z_ERRNO) throw_read_error(file_.name(), errno);
    if (status == Z_BUF_ERROR) file_.fail("is truncated: its gzip stream ends early");
    if (status != Z_OK) file_.fail("is damaged: its gzip stream does not decode");
    bytes.resize(got);
    return bytes;
  }

  // The next `size` bytes, and one more if there is one. That is asked for in the same read as the last of
  // them: zlib misses a truncated checksum if the data just fills the buffer.
  DataFile unpack(std::int64_t size) {
    DataFile copy = DataFile::for_copy_of(file_, size);
    while (copy.size() <= size) {
      const std::int64_t left = size - copy.size();
      const std::string piece = read(left > kPieceBytes ? kPieceBytes : left + 1);
      if (piece.empty()) break;
      copy.append(piece);
    }
    return copy;
  }

 private:
  const DataFile& file_;
  std::unique_ptr<gzFile_s, decltype(&gzclose)> stream_;
};

// 0 for a code that the format lacks.
std::int64_t element_bytes(IdxType type) {
  switch (type) {
    case IdxType::UInt8:
    case IdxType::Int8: return 1;
    case IdxType::Int16: return 2;
    case IdxType::Int32:
    case IdxType::Float: return 4;
    case IdxType::Double: return 8;
  }
  return 0;
}

}  // namespace

// Two zero bytes, the element type, the number of dimensions, each dimension in 4 bytes, the elements. All
// numbers are big-endian.
IdxFile::IdxFile(const fs::path& path) : elements_(path) {
  if (elements_.size() == 0) elements_.fail("is empty");
  Stream stream(elements_);
  std::string magic = stream.read(4);
  magic.resize(4);
  type_ = static_cast<IdxType>(magic[2]);
  shape_.resize(static_cast<std::uint8_t>(magic[3]));
  std::int64_t size = element_bytes(type_);
  if (magic[0] != 0 || magic[1] != 0 || size == 0 || shape_.empty()) elements_.fail("is not an IDX file");

  for (std::int64_t& extent : shape_) {
    const std::string digits = stream.read(4);
    if (digits.size() < 4) elements_.fail("is truncated: it ends inside its header");
    for (const char digit : digits) extent = extent * 256 + static_cast<std::uint8_t>(digit);
    if (extent == 0) elements_.fail("holds no data");
    if (__builtin_mul_overflow(size, extent, &size))
      elements_.fail("is damaged: its shape is impossibly large");
  }

  if (stream.is_packed()) {
    elements_ = stream.unpack(size);
  } else {
    elements_.drop_front(4 + 4 * std::ssize(shape_));
  }
  if (elements_.size() < size) {
    elements_.fail("is truncated: it has " + std::to_string(elements_.size()) + " of its " +
                   std::to_string(size) + " bytes of data");
  }
  if (elements_.size() > size) elements_.fail("is longer than its header says");
}

void IdxFile::read_rows(std::int64_t first, std::int64_t count, void* target) const {
  const std::int64_t row_bytes = elements_.size() / shape_[0];
  elements_.read(first * row_bytes, count * row_bytes, target);
  const std::int64_t width = element_bytes(type_);
  if (width == 1) return;
  char* const bytes = static_cast<char*>(target);
  for (std::int64_t at = 0; at < count * row_bytes; at += width) std::reverse(bytes + at, bytes + at + width);
}

// Some archivers, and some mirrors, name the files "train-images.idx3-ubyte".
fs::path find_mnist_file(const fs::path& folder, const std::string& stem, const std::string& kind) {
  require_folder(folder);
  const std::string usual = stem + "-" + kind;
  const std::string dotted = stem + "." + kind;
  std::error_code ignored;
  for (const std::string& name : {usual, usual + ".gz", dotted, dotted + ".gz"}) {
    if (fs::is_regular_file(folder / name, ignored)) return folder / name;
  }
  throw InputError((folder / usual).string() + " is missing, with or without .gz");
}

}  // namespace muster::data
