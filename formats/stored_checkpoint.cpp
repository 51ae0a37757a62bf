#include "formats/stored_checkpoint.h"

#include <utility>

#include "formats/malformed.h"

namespace muster::formats {

namespace fs = std::filesystem;

namespace {

PieceObserver digest_into(Digester& digester, const Progress& progress) {
  return [&](std::string_view piece) {
    digester.add(piece);
    if (progress) progress(std::ssize(piece));
  };
}

}  // namespace

StoredCheckpoint::StoredCheckpoint(fs::path path, Storage storage)
    : path_(std::move(path)), storage_(storage) {
  const std::int64_t size = size_of(std::string(kManifestName));
  if (size > kMaxManifestBytes) throw_damaged("the manifest is larger than 16 MiB");
  const std::string text = storage_.read(path_ / kManifestName, size);
  try {
    manifest_ = decode_manifest(text);
  } catch (const Malformed& error) {
    throw_damaged(error.what());
  } catch (const InputError& error) {
    throw InputError("cannot read " + path_.string() + ": " + error.what());
  }
  for (const auto& [name, digest] : manifest_.files) {
    if (const std::int64_t bytes = size_of(name); bytes != digest.bytes) {
      throw_damaged(name + " has " + std::to_string(bytes) + " bytes, not " + std::to_string(digest.bytes));
    }
  }
}

void StoredCheckpoint::verify(const Progress& progress) const {
  for (const auto& [name, digest] : manifest_.files) {
    Storage::check_fits_in_memory(path_ / name, digest.bytes);  // rather than hash terabytes in vain
    Digester digester;
    storage_.scan(path_ / name, digest.bytes, digest_into(digester, progress));
    check_digest(name, digester);
  }
}

std::string StoredCheckpoint::read(const std::string& name, const Progress& progress) const {
  if (!manifest_.files.contains(name)) throw InputError(path_.string() + " has no " + name);
  Digester digester;
  std::string bytes =
      storage_.read(path_ / name, manifest_.files.at(name).bytes, digest_into(digester, progress));
  check_digest(name, digester);
  return bytes;
}

std::int64_t StoredCheckpoint::size_of(const std::string& name) const {
  const FileStatus status = storage_.status(path_ / name);
  if (status.kind == FileStatus::Kind::Missing) throw_damaged(name + " is missing");
  if (status.kind != FileStatus::Kind::File) throw_damaged(name + " is not a regular file");
  return status.bytes;
}

void StoredCheckpoint::check_digest(const std::string& name, const Digester& found) const {
  if (found.digest() != manifest_.files.at(name)) throw_damaged(name + " does not match its checksum");
}

void StoredCheckpoint::throw_damaged(const std::string& problem) const {
  throw Malformed(path_.string() + " is damaged: " + problem);
}

NewestCheckpoint find_newest_checkpoint(const fs::path& folder, const Progress& progress, Storage storage) {
  NewestCheckpoint newest;
  for (auto steps = storage.numbered(folder, kStepPrefix); !newest.whole && !steps.empty();
       steps.pop_back()) {
    try {
      StoredCheckpoint checkpoint(folder / (std::string(kStepPrefix) + std::to_string(steps.back())),
                                  storage);
      if (checkpoint.manifest().step != steps.back()) {
        throw Malformed(checkpoint.path().string() + " is damaged: the manifest is that of step " +
                        std::to_string(checkpoint.manifest().step));
      }
      checkpoint.verify(progress);
      newest.whole = std::move(checkpoint);
    } catch (const Malformed& error) {
      newest.damaged.push_back({steps.back(), error.what()});
    }
  }
  return newest;
}

StoredCheckpoint find_checkpoint(const fs::path& place, const Warn& warn, const Progress& progress,
                                 Storage storage) {
  if (!storage.is_folder(place)) {
    throw InputError("there is no checkpoint at " + place.string() + ": " +
                     (storage.exists(place) ? "it is not a folder" : "it does not exist"));
  }
  // A run folder may hold a manifest.json of the user's.
  const bool is_run = storage.is_folder(place / kCheckpointsFolder);
  const fs::path folder = is_run ? place / kCheckpointsFolder : place;
  if (!is_run && storage.exists(place / kManifestName)) {
    StoredCheckpoint checkpoint(place, storage);
    checkpoint.verify(progress);
    return checkpoint;
  }
  NewestCheckpoint newest = find_newest_checkpoint(folder, progress, storage);
  if (!newest.whole && newest.damaged.empty()) {
    throw InputError("there is no checkpoint in " + place.string() +
                     ": it has no manifest.json and no step-N");
  }
  if (!newest.whole) throw Malformed(newest.damaged.front().problem + ", and no older checkpoint is whole");
  for (const auto& damaged : newest.damaged) warn(damaged.problem);
  return std::move(*newest.whole);
}

}  // namespace muster::formats
