#pragma once

#include <cstddef>
#include <filesystem>
#include <utility>

#include "cluster/link_messages.h"

namespace muster::launcher {

/// Each rank's output, byte for byte, in FOLDER/1/rank.N/{stdout,stderr}, as mpirun lays it out: N is padded
/// with zeros to the width of the number of ranks. No file is kept open, so there can be any number.
class OutputFiles {
 public:
  explicit OutputFiles(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// Creates or empties the files. Throws InputError.
  void create(int ranks);
  /// It blocks, and returns errno or 0.
  int append(const cluster::Output& output) const;

 private:
  std::filesystem::path file_of(int rank, cluster::Stream stream) const;

  std::filesystem::path folder_;
  std::size_t digits_ = 1;
};

}  // namespace muster::launcher
