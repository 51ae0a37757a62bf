#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "formats/folder_claim.h"

namespace muster::formats {

/// Moves entries of a run folder to a new previous-N/ in it: all of them or none, and once in a job.
///
/// What is to move is first written down, so that whoever opens the folder after a crash can finish. The
/// record then stays, to tell later attempts of the job that they are not to do it again.
class RunMover {
 public:
  struct Entries {
    std::vector<std::string> checkpoints{};  ///< names in checkpoints/
    std::vector<std::string> files{};        ///< names in the run folder
    std::vector<std::string> copies{};       ///< the same, of files that also stay
  };

  /// `claim`, that of the run's checkpoints/, must outlive this.
  RunMover(Storage storage, std::filesystem::path run_folder, const FolderClaim& claim);

  /// Finishes a move that was cut short, and returns its folder.
  std::optional<std::filesystem::path> finish() const;

  bool moved_by_earlier_attempt() const;

  /// Returns where the entries went, unless there are none.
  std::optional<std::filesystem::path> move(const Entries& entries) const;

 private:
  struct Plan;
  std::optional<Plan> read_plan(const std::filesystem::path& file) const;
  std::optional<std::filesystem::path> carry_out(const Plan& plan) const;
  void copy_file(const std::filesystem::path& from, const std::filesystem::path& to) const;
  bool move_entries(const std::vector<std::string>& names, const std::filesystem::path& from,
                    const std::filesystem::path& to) const;

  Storage storage_;
  std::filesystem::path run_folder_;
  const FolderClaim& claim_;
  std::filesystem::path unfinished_;
  std::filesystem::path finished_;
};

}  // namespace muster::formats
