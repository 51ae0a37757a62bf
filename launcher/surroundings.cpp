#include "launcher/surroundings.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include <muster/error.h>

#include "cluster/spelling.h"
#include "os/file_descriptor.h"
#include "os/host.h"
#include "os/process.h"

namespace muster::launcher {
namespace {

constexpr std::size_t kMostFileBytes = std::size_t{64} << 20;

/// It may be a pipe, as with `--hostfile <(...)`.
std::string read_file(const std::string& path) {
  const os::FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 1 << 16> buffer;
  while (text.size() <= kMostFileBytes) {
    const ssize_t size = file ? ::read(file.get(), buffer.data(), buffer.size()) : -1;
    if (size == 0) return text;
    if (size < 0)
      throw InputError("cannot read " + in_quotes(path) + ": " + std::generic_category().message(errno));
    text.append(buffer.data(), size);
  }
  throw InputError(in_quotes(path) + " is larger than the limit of 64 MiB");
}

/// By the name that the shell knows it by: behind a link there may be a path that only this host has.
std::string working_directory(const cluster::Variables& environment) {
  std::error_code error;
  const auto named = environment.find("PWD");
  if (named != environment.end() && named->second.starts_with('/') &&
      std::filesystem::equivalent(named->second, ".", error)) {
    return named->second;
  }
  const std::filesystem::path path = std::filesystem::current_path(error);
  if (error) throw InputError("cannot find the working directory: " + error.message());
  return path;
}

}  // namespace

Surroundings own_surroundings() {
  Surroundings here{
      .host_name = os::host_name(), .environment = cluster::process_variables(), .read_file = read_file};
  here.working_directory = working_directory(here.environment);
  const std::string search_path =
      here.environment.contains("PATH") ? here.environment.at("PATH") : "/usr/bin:/bin";
  here.can_run = [search_path](const std::string& program) {
    return os::find_program(program, search_path).has_value();
  };
  for (const os::Interface& interface : os::interfaces()) here.addresses.push_back(interface.address);
  return here;
}

}  // namespace muster::launcher
