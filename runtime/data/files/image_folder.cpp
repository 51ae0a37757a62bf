#include <algorithm>
#include <system_error>
#include <utility>

#include <muster/error.h>

#include "runtime/data/files/classes.h"
#include "runtime/data/files/data_file.h"
#include "runtime/data/files/image.h"
#include "runtime/data/files/image_index.h"

namespace muster::data {
namespace {

namespace fs = std::filesystem;

// What desktops, archivers and file servers leave behind. Some of it has an image's name: "._cat.jpg".
bool is_litter(std::string_view name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir" || name == "lost+found" ||
         name == "$RECYCLE.BIN" || name == "System Volume Information";
}

struct Entries {
  std::vector<std::string> folders;
  std::vector<std::string> files;
};

// The kind of an entry comes with the listing, so only links cost a call of their own.
Entries entries_of(const fs::path& folder) {
  Entries entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::string name = entry->path().filename();
    if (is_litter(name)) continue;
    // What cannot be reached may be a class, without which the others would have other numbers.
    const bool is_folder = entry->is_directory(error);
    if (error == std::errc::no_such_file_or_directory)
      throw InputError(entry->path().string() + " is a dead link");
    if (error) throw_read_error(entry->path(), error.value());
    (is_folder ? entries.folders : entries.files).push_back(std::move(name));
  }
  if (error) throw_read_error(folder, error.value());
  std::ranges::sort(entries.folders);
  return entries;
}

// Things of one kind that the user may have meant to be in the dataset.
struct LeftOut {
  std::string what;
  std::int64_t count = 0;
  std::string first{};

  void add(const std::string& path) {
    if (count++ == 0 || path < first) first = path;
  }
  std::string report() const { return what + ": " + std::to_string(count) + ", such as " + first; }
};

class Walk {
 public:
  explicit Walk(fs::path root) : root_(std::move(root)), above_{fs::canonical(root_)} {}

  std::vector<std::string> class_folders() {
    Entries entries = entries_of(root_);
    for (const std::string& name : entries.files) {
      if (kind_of_file(name) != FileKind::Other) unclassed_.add(name);
    }
    return std::move(entries.folders);
  }

  std::vector<std::string> images_of_class(const std::string& name) {
    std::vector<std::string> images;
    collect(name, images);
    if (images.empty()) empty_.add(name);
    std::ranges::sort(images);
    return images;
  }

  std::vector<std::string> reports() const {
    std::vector<std::string> lines;
    for (const LeftOut* kind : {&unreadable_, &unclassed_, &empty_}) {
      if (kind->count > 0) lines.push_back(kind->report());
    }
    return lines;
  }

 private:
  void collect(const std::string& folder, std::vector<std::string>& images) {
    const Entries entries = entries_of(root_ / folder);
    fs::path real = fs::canonical(root_ / folder);
    if (std::ranges::count(above_, real) > 0)
      throw InputError((root_ / folder).string() + " is a link to a folder that holds it");
    const std::string prefix = folder + '/';
    for (const std::string& name : entries.files) {
      const FileKind kind = kind_of_file(name);
      if (kind == FileKind::Image) images.push_back(prefix + name);
      if (kind == FileKind::UnreadableImage) unreadable_.add(prefix + name);
    }
    above_.push_back(std::move(real));
    for (const std::string& name : entries.folders) collect(prefix + name, images);
    above_.pop_back();
  }

  fs::path root_;
  std::vector<fs::path> above_;
  LeftOut unreadable_{"images that are not JPEG, PNG or BMP"};
  LeftOut unclassed_{"images outside the classes' folders"};
  LeftOut empty_{"folders without images"};
};

}  // namespace

ImageIndex index_folder(const fs::path& folder, const std::vector<std::string>& classes, const Warn& warn) {
  require_folder(folder);
  const ClassNumbers given = numbers_of(classes);
  ImageIndex index{.images = {}, .targets = {}, .classes = PackedStrings(classes)};
  Walk walk(folder);
  for (const std::string& name : walk.class_folders()) {
    const std::vector<std::string> images = walk.images_of_class(name);
    if (images.empty()) continue;
    if (given.empty()) {
      index.classes.push_back(name);
    } else if (!given.contains(name)) {
      throw InputError((folder / name).string() + " is not one of the " + std::to_string(given.size()) +
                       " classes given");
    }
    const std::string label = std::to_string(given.empty() ? index.classes.size() - 1 : given.at(name));
    for (const std::string& image : images) {
      index.images.push_back(image);
      index.targets.push_back(label);
    }
  }

  const std::vector<std::string> reports = walk.reports();
  if (index.images.size() == 0) {
    throw InputError(folder.string() + " has no folder of JPEG, PNG or BMP images for each class" +
                     (reports.empty() ? "" : "; it has " + reports[0]));
  }
  for (const std::string& report : reports) warn("left out of " + folder.string() + " are " + report);
  return index;
}

}  // namespace muster::data
