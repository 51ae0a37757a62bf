#include "text_file.h"

#include <iconv.h>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <iterator>

#include <muster/error.h>

namespace {

std::string from_utf16(std::string wide, const std::string& name) {
  iconv_t converter = ::iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    throw muster::InputError(name + " is UTF-16, which this system cannot convert; save it as UTF-8");
  }
  std::string text(2 * wide.size(), '\0');
  char* source = wide.data();
  char* target = text.data();
  std::size_t unread = wide.size();
  std::size_t room = text.size();
  ::iconv(converter, &source, &unread, &target, &room);
  ::iconv_close(converter);
  if (unread > 0) {
    throw muster::InputError(name + " is broken UTF-16 at byte " + std::to_string(wide.size() - unread));
  }
  text.resize(text.size() - room);
  return text;
}

std::string with_plain_line_ends(const std::string& text) {
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] == '\n') continue;
    plain += text[i] == '\r' ? '\n' : text[i];
  }
  return plain;
}

}  // namespace

std::string read_text(const std::filesystem::path& path) {
  const std::string name = path.string();
  std::ifstream file(path, std::ios::binary);
  if (!file) throw muster::InputError("cannot read " + name + ": " + std::strerror(errno));
  // Of a pipe, each rank would get another part.
  if (!std::filesystem::is_regular_file(path)) throw muster::InputError(name + " is not a regular file");
  std::string text(std::istreambuf_iterator<char>(file), {});

  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) text = from_utf16(text, name);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.find('\0') != std::string::npos) {
    throw muster::InputError(name + " is not text: it holds a NUL byte; if it is compressed, unpack it");
  }
  return with_plain_line_ends(text);
}
