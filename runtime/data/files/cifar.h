#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "runtime/data/files/data_file.h"

namespace muster::data {

enum class CifarLabels { Ten, Fine, Coarse };

/// The training or the test files of CIFAR-10 or CIFAR-100, in the binary version.
class CifarFiles {
 public:
  static constexpr std::int64_t kSide = 32;
  static constexpr std::int64_t kImageBytes = 3 * kSide * kSide;

  /// Reads and checks all labels. Throws InputError, naming file and cause.
  CifarFiles(const std::filesystem::path& folder, CifarLabels labels, bool train);

  std::int64_t size() const { return std::ssize(labels_); }
  const std::vector<std::string>& classes() const { return classes_; }
  std::int64_t label(std::int64_t index) const { return labels_[index]; }
  /// Fills `target` with the red plane, the green and the blue.
  void read_image(std::int64_t index, void* target) const;

 private:
  void add(DataFile file, std::int64_t label_offset);

  std::int64_t record_bytes_;
  std::vector<std::string> classes_;
  std::vector<DataFile> files_;
  std::vector<std::uint8_t> labels_;
};

}  // namespace muster::data
