#include "runtime/data/files/text_file.h"

#include <iconv.h>

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

namespace muster::data {
namespace {

// Far more than two paths. A longer line would only fill the memory.
constexpr std::size_t kMaxLineBytes = 1 << 16;

void refuse_binary(const DataFile& file, std::string_view piece) {
  if (piece.find('\0') != std::string_view::npos)
    file.fail("is not text: it holds a NUL byte; if it is compressed, unpack it");
}

// Takes a text in pieces, and turns CRLF and CR into LF.
class PlainCopy {
 public:
  explicit PlainCopy(const DataFile& original) : copy_(DataFile::for_copy_of(original, original.size())) {}

  void append(std::string_view piece) {
    refuse_binary(copy_, piece);
    std::string plain;
    plain.reserve(piece.size());
    for (const char byte : piece) {
      if (byte != '\n' || !after_return_) plain += byte == '\r' ? '\n' : byte;
      after_return_ = byte == '\r';
    }
    copy_.append(plain);
  }

  DataFile finish() && { return std::move(copy_); }

 private:
  DataFile copy_;
  bool after_return_ = false;
};

DataFile from_utf16(const DataFile& file) {
  iconv_t converter = ::iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    file.fail("is UTF-16, which this system cannot convert; save it as UTF-8");
  const std::unique_ptr<void, int (*)(iconv_t)> closer(converter, &::iconv_close);

  PlainCopy copy(file);
  // A piece may end inside a character, which the next then starts with.
  for (std::int64_t offset = 0; offset < file.size();) {
    std::string wide = file.read_up_to(offset, kPieceBytes);
    std::string narrow(2 * wide.size(), '\0');
    char* source = wide.data();
    char* target = narrow.data();
    std::size_t unread = wide.size();
    std::size_t room = narrow.size();
    ::iconv(converter, &source, &unread, &target, &room);
    if (unread == wide.size()) file.fail("is broken UTF-16 at byte " + std::to_string(offset));
    copy.append({narrow.data(), target});
    offset += source - wide.data();
  }
  return std::move(copy).finish();
}

bool has_carriage_returns(const DataFile& file) {
  for (std::int64_t offset = 0; offset < file.size(); offset += kPieceBytes) {
    const std::string piece = file.read_up_to(offset, kPieceBytes);
    refuse_binary(file, piece);
    if (piece.find('\r') != std::string::npos) return true;
  }
  return false;
}

}  // namespace

DataFile open_text(const std::filesystem::path& path) {
  DataFile file(path);
  const std::string start = file.read_up_to(0, 3);
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) return from_utf16(file);
  if (start == "\xEF\xBB\xBF") file.drop_front(3);
  if (!has_carriage_returns(file)) return file;

  PlainCopy copy(file);
  for (std::int64_t offset = 0; offset < file.size(); offset += kPieceBytes)
    copy.append(file.read_up_to(offset, kPieceBytes));
  return std::move(copy).finish();
}

void for_each_line(const std::filesystem::path& path,
                   const std::function<void(std::string_view, std::int64_t)>& take) {
  const DataFile text = open_text(path);
  std::int64_t number = 0;
  for (std::int64_t offset = 0; offset < text.size();) {
    const std::string piece = text.read_up_to(offset, kMaxLineBytes + 1);
    std::string_view lines = piece;
    if (offset + std::ssize(piece) < text.size()) lines = lines.substr(0, lines.rfind('\n') + 1);
    if (lines.empty()) text.fail("has a line of more than 64 KiB: line " + std::to_string(number + 1));
    offset += std::ssize(lines);
    while (!lines.empty()) {
      const std::string_view line = lines.substr(0, lines.find('\n'));
      lines.remove_prefix(std::min(line.size() + 1, lines.size()));
      ++number;
      if (!trimmed(line).empty()) take(trimmed(line), number);
    }
  }
}

std::string_view trimmed(std::string_view text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
  return text.substr(0, text.find_last_not_of(characters) + 1);
}

std::string in_lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

}  // namespace muster::data
