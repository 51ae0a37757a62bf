#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "formats/file_system.h"

namespace muster::formats {

/// A file system in memory that promises no more than POSIX does. A file's bytes are safe once it has been
/// synced, and a change to a folder once that has. A rename is atomic, and safe with either of its folders.
class SimulatedDisk {
 public:
  class Process;

  SimulatedDisk();
  ~SimulatedDisk();

  /// With the seed 0, all that was not synced is lost. With others, any part of it, in no order.
  void lose_power(std::uint32_t seed);

  /// The files by path, with their bytes.
  std::map<std::string, std::string> files() const;

 private:
  struct Node;
  struct Change;
  class File;

  int find(const std::filesystem::path& path, Node*& node, std::filesystem::path* resolved = nullptr) const;
  int find_folder(const std::filesystem::path& path, Node*& node) const;
  Node* create(Node* folder, const std::string& name, bool is_folder);
  void record(const Change& change);
  static void apply(const Change& change);

  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<Node>> nodes_;  // the first is the root
  std::vector<Change> changes_;
};

/// One process's calls to the disk.
class SimulatedDisk::Process final : public FileSystem {
 public:
  explicit Process(SimulatedDisk& disk) : disk_(disk) {}

  /// Runs before each call, with its name. If it returns an errno, the call fails with that.
  std::function<int(std::string_view call)> before = [](std::string_view) { return 0; };
  /// The most that one read or write does.
  std::size_t max_transfer = SIZE_MAX;
  /// Processes see each other's locks only if they have the same.
  int lock_domain = 0;

  int status(const Path& path, FileStatus& status) override;
  int resolve(const Path& path, Path& resolved) override;
  int list(const Path& folder, std::vector<std::string>& names) override;
  int open(const Path& path, Mode mode, std::unique_ptr<OpenFile>& file) override;
  int make_folder(const Path& path) override;
  int sync_folder(const Path& path) override;
  int rename(const Path& from, const Path& to) override;
  int remove(const Path& path) override;

 private:
  friend class SimulatedDisk::File;
  int call(std::string_view name, const std::function<int()>& action);

  SimulatedDisk& disk_;
};

}  // namespace muster::formats
