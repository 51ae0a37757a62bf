#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include <zlib.h>

#include "tests/scratch_folder.h"

// The bytes of small files in the real formats.
namespace muster::made_up {

inline std::string big_endian(std::uint64_t value) {
  std::string bytes;
  for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(value >> shift);
  return bytes;
}

inline std::string idx(char type, const std::vector<int>& shape, const std::string& elements) {
  std::string bytes = {0, 0, type, static_cast<char>(shape.size())};
  for (const int extent : shape) bytes += big_endian(extent);
  return bytes + elements;
}

inline std::string png_chunk(const std::string& name, const std::string& data) {
  const std::string body = name + data;
  return big_endian(data.size()) + body +
         big_endian(crc32_z(0, reinterpret_cast<const Bytef*>(body.data()), body.size()));
}

/// A grey PNG. Each of `rows` starts with a 0, for no filter.
inline std::string png(int width, int height, const std::string& rows, char depth = 8) {
  uLongf size = compressBound(rows.size());
  std::string packed(size, '\0');
  compress(reinterpret_cast<Bytef*>(packed.data()), &size, reinterpret_cast<const Bytef*>(rows.data()),
           rows.size());
  return "\x89PNG\r\n\x1A\n" +
         png_chunk("IHDR", big_endian(width) + big_endian(height) + depth + std::string(4, '\0')) +
         png_chunk("IDAT", packed.substr(0, size)) + png_chunk("IEND", "");
}

/// A grey PNG whose pixels count up from `first`.
inline std::string counting_png(int width, int height, int first) {
  std::string rows;
  for (int pixel = 0; pixel < width * height; ++pixel) {
    if (pixel % width == 0) rows += '\0';
    rows += static_cast<char>(first + pixel);
  }
  return png(width, height, rows);
}

/// Writes a file and the folders that it lies in, and returns its path.
inline std::filesystem::path put(const ScratchFolder& folder, const std::filesystem::path& name,
                                 std::string_view bytes = "") {
  std::filesystem::create_directories((folder / name).parent_path());
  folder.write(name, bytes);
  return folder / name;
}

}  // namespace muster::made_up
