#include "formats/checkpoint_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <utility>

#include "formats/files.h"
#include "formats/malformed.h"

namespace muster::formats {

namespace fs = std::filesystem;

namespace {

constexpr std::string_view kManifestName = "manifest.json";
constexpr std::string_view kStepPrefix = "step-";
constexpr std::string_view kHiddenPrefix = ".partial-step-";
constexpr std::uintmax_t kMaxManifestBytes = 16 << 20;

std::string name_of(std::string_view prefix, std::int64_t step) {
  return std::string(prefix) + std::to_string(step);
}

std::vector<std::int64_t> steps_named(std::string_view prefix, const fs::path& folder) {
  std::vector<std::int64_t> steps;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(prefix)) continue;
    std::int64_t step = -1;
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), step);
    if (step >= 0 && name == name_of(prefix, step)) steps.push_back(step);  // "step-100.bak" is the user's
  }
  std::ranges::sort(steps);
  return steps;
}

std::uintmax_t size_of_member(const fs::path& file) {
  if (!fs::is_regular_file(file)) throw Malformed(file.filename().string() + " is missing");
  return fs::file_size(file);
}

void remove_quietly(const fs::path& path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

}  // namespace

void Snapshot::add(const std::string& name, std::string contents) {
  manifest.files[name] = FileDigest::of(contents);
  files[name] = std::move(contents);
}

CheckpointFolder::CheckpointFolder(fs::path path) : path_(std::move(path)) {
  create_folder(path_);
  lock_.reset(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock_) throw_file_error("open", path_);
  // Any other error means that this file system has no such locks.
  if (::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InputError("another job is writing to " + path_.string() + "; stop it, or choose another folder");
  }
  for (const std::int64_t step : steps_named(kHiddenPrefix, path_)) remove_quietly(hidden_path_of(step));
}

fs::path CheckpointFolder::path_of(std::int64_t step) const { return path_ / name_of(kStepPrefix, step); }

fs::path CheckpointFolder::hidden_path_of(std::int64_t step) const {
  return path_ / name_of(kHiddenPrefix, step);
}

std::vector<std::int64_t> CheckpointFolder::steps() const { return steps_named(kStepPrefix, path_); }

Snapshot CheckpointFolder::read(std::int64_t step) const {
  const fs::path folder = path_of(step);
  if (size_of_member(folder / kManifestName) > kMaxManifestBytes)
    throw Malformed("the manifest is too large");
  Snapshot snapshot{.manifest = decode_manifest(read_file(folder / kManifestName)), .files = {}};
  if (snapshot.manifest.step != step) {
    throw Malformed("the manifest is that of step " + std::to_string(snapshot.manifest.step));
  }
  for (const auto& [name, digest] : snapshot.manifest.files) {
    const std::uintmax_t size = size_of_member(folder / name);
    if (std::cmp_not_equal(size, digest.bytes)) {
      throw Malformed(name + " has " + std::to_string(size) + " bytes, not " + std::to_string(digest.bytes));
    }
    const std::string& contents = snapshot.files[name] = read_file(folder / name);
    if (FileDigest::of(contents) != digest) throw Malformed(name + " does not match its checksum");
  }
  return snapshot;
}

std::optional<Snapshot> CheckpointFolder::read_newest(const std::function<void(const std::string&)>& warn) {
  std::vector<std::pair<std::int64_t, std::string>> damaged;
  std::optional<Snapshot> snapshot;
  for (std::vector<std::int64_t> left = steps(); !snapshot && !left.empty(); left.pop_back()) {
    const std::string path = path_of(left.back());
    try {
      snapshot = read(left.back());
    } catch (const Malformed& error) {
      damaged.emplace_back(left.back(), path + " is damaged: " + error.what());
    } catch (const InputError& error) {
      throw InputError("cannot resume from " + path + ": " + error.what());
    }
  }
  if (!snapshot && !damaged.empty()) {
    throw InputError(damaged.front().second + ", and no older checkpoint is whole; to start again, move " +
                     path_.string() + " away");
  }
  for (const auto& [step, problem] : damaged) warn(problem + "; moved it to " + set_aside(step).string());
  return snapshot;
}

fs::path CheckpointFolder::set_aside(std::int64_t step) {
  const std::string name = name_of("damaged-step-", step);
  fs::path target = path_ / name;
  for (int copy = 2; fs::exists(target); ++copy) target = path_ / (name + "." + std::to_string(copy));
  rename_entry(path_of(step), target);
  return target;
}

void CheckpointFolder::commit(const Snapshot& snapshot) {
  const std::int64_t step = snapshot.manifest.step;
  if (const std::vector<std::int64_t> existing = steps(); !existing.empty() && existing.back() >= step) {
    throw InputError("cannot save step " + std::to_string(step) + " because " +
                     path_of(existing.back()).string() + " exists; resume from it, or choose another folder");
  }
  const fs::path aside = hidden_path_of(step);
  try {
    create_folder(aside);
    for (const auto& [name, contents] : snapshot.files) write_file(aside / name, contents);
    write_file(aside / kManifestName, encode_manifest(snapshot.manifest));
    sync_folder(aside);
    rename_entry(aside, path_of(step));
  } catch (const Error&) {
    remove_quietly(aside);
    throw;
  }
}

void CheckpointFolder::prune(std::size_t keep) {
  const std::vector<std::int64_t> all = steps();
  for (std::size_t i = 0; i + keep < all.size(); ++i) {
    rename_entry(path_of(all[i]), hidden_path_of(all[i]));
    remove_quietly(hidden_path_of(all[i]));
  }
}

}  // namespace muster::formats
