#include "launcher/console/output_files.h"

#include <fcntl.h>

#include <cerrno>
#include <string>
#include <system_error>

#include <muster/error.h>

#include "cluster/spelling.h"
#include "os/file_descriptor.h"

namespace muster::launcher {

void OutputFiles::create(int attempt, int ranks) {
  attempt_ = attempt;
  digits_ = std::to_string(ranks).size();
  for (int rank = 0; rank < ranks; ++rank) {
    for (const cluster::Stream stream : {cluster::Stream::Stdout, cluster::Stream::Stderr}) {
      const std::filesystem::path file = file_of(rank, stream);
      std::error_code error;
      std::filesystem::create_directories(file.parent_path(), error);
      if (!error && !os::FileDescriptor(
                        ::open(file.c_str(), O_WRONLY | O_CREAT | (kept_ ? 0 : O_TRUNC) | O_CLOEXEC, 0666))) {
        error.assign(errno, std::generic_category());
      }
      if (error) throw InputError("cannot create " + in_quotes(file.string()) + ": " + error.message());
    }
  }
}

int OutputFiles::append(const cluster::Output& output) const {
  const os::FileDescriptor file(
      ::open(file_of(output.rank, output.stream).c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  return file && os::write_all(file.get(), output.bytes) ? 0 : errno;
}

std::filesystem::path OutputFiles::file_of(int rank, cluster::Stream stream) const {
  std::string number = std::to_string(rank);
  if (number.size() < digits_) number.insert(0, digits_ - number.size(), '0');
  return folder_ / std::to_string(attempt_ + 1) / ("rank." + number) /
         (stream == cluster::Stream::Stdout ? "stdout" : "stderr");
}

}  // namespace muster::launcher
