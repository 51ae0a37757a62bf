#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "runtime/data/files/data_file.h"

namespace muster::data {

/// The values are the format's own codes.
enum class IdxType { UInt8 = 0x08, Int8 = 0x09, Int16 = 0x0B, Int32 = 0x0C, Float = 0x0D, Double = 0x0E };

/// An array in an IDX file. A gzipped one is unpacked first, since gzip cannot be read at random.
class IdxFile {
 public:
  /// Throws InputError, naming file and cause.
  explicit IdxFile(const std::filesystem::path& path);

  const std::string& name() const { return elements_.name(); }
  IdxType type() const { return type_; }
  const std::vector<std::int64_t>& shape() const { return shape_; }

  /// Fills `target` with `count` rows, in this machine's byte order.
  void read_rows(std::int64_t first, std::int64_t count, void* target) const;

 private:
  DataFile elements_;
  IdxType type_;
  std::vector<std::int64_t> shape_;
};

/// The file in `folder` that MNIST names "<stem>-<kind>", gzipped or not. Throws InputError.
std::filesystem::path find_mnist_file(const std::filesystem::path& folder, const std::string& stem,
                                      const std::string& kind);

}  // namespace muster::data
