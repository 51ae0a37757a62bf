#include "formats/files.h"

#include <cerrno>
#include <limits>
#include <system_error>
#include <vector>

#include <muster/error.h>

#include "formats/storage.h"

namespace muster::formats {

namespace fs = std::filesystem;

void throw_file_error(std::string_view action, const fs::path& path) {
  const int error = errno;
  const std::string message =
      "cannot " + std::string(action) + " " + path.string() + ": " + std::generic_category().message(error);
  for (const int lasting : {EACCES, EISDIR, ELOOP, ENAMETOOLONG, ENOTDIR, EPERM, EROFS}) {
    if (error == lasting) throw InputError(message);
  }
  throw Error(message);
}

std::string read_file(const fs::path& path) {
  if (Storage().is_folder(path)) Storage::check(EISDIR, "read", path);
  return Storage().read(path, std::numeric_limits<std::int64_t>::max());
}

void create_folder(const fs::path& path) { Storage().create_folders(path); }

void write_file(const fs::path& path, std::string_view bytes) { Storage().write(path, bytes); }

void sync_folder(const fs::path& path) { Storage().sync_folder(path); }

void rename_entry(const fs::path& from, const fs::path& to) { Storage().rename(from, to); }

void replace_file(const fs::path& path, std::string_view bytes) {
  const Storage storage;
  storage.create_folders(path.parent_path());
  // No two writers share a draft, or one that was frozen could write into the other's finished file. Removing
  // the drafts of others frees their space, and makes such a writer fail.
  const std::string prefix = "." + path.filename().string().substr(0, 200) + ".partial-";
  std::vector<std::string> names;
  storage.system().list(path.has_parent_path() ? path.parent_path() : ".", names);
  for (const std::string& name : names) {
    if (name.starts_with(prefix)) storage.system().remove(path.parent_path() / name);
  }
  const fs::path aside = path.parent_path() / (prefix + unique_name());
  try {
    storage.write(aside, bytes);
    storage.rename(aside, path);
  } catch (const Error&) {
    storage.system().remove(aside);
    throw;
  }
}

}  // namespace muster::formats
