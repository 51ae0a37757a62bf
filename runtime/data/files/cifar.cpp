#include "runtime/data/files/cifar.h"

#include <system_error>
#include <utility>

#include <muster/error.h>

#include "runtime/data/files/classes.h"
#include "runtime/data/files/text_file.h"

// A file is a row of records, with no header. A record is the label in a byte and then the image; CIFAR-100
// has the coarse label and then the fine one.
namespace muster::data {
namespace {

namespace fs = std::filesystem;

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

std::vector<std::string> file_stems(CifarLabels labels, bool train) {
  if (labels != CifarLabels::Ten) return {train ? "train" : "test"};
  if (!train) return {"test_batch"};
  return {"data_batch_1", "data_batch_2", "data_batch_3", "data_batch_4", "data_batch_5"};
}

// `folder`, or the one in it that the archive unpacks to.
fs::path folder_with_files(const fs::path& folder, bool ten, const std::string& stem) {
  require_folder(folder);
  if (is_there(folder / (stem + ".bin"))) return folder;
  fs::path unpacked = folder / (ten ? "cifar-10-batches-bin" : "cifar-100-binary");
  if (is_there(unpacked)) return unpacked;
  const bool pickled =
      is_there(folder / stem) || is_there(folder / (ten ? "cifar-10-batches-py" : "cifar-100-python"));
  throw InputError((folder / stem).string() +
                   ".bin is missing: " + (pickled ? "this is the Python version; download and " : "") +
                   "unpack " + (ten ? "cifar-10" : "cifar-100") + "-binary.tar.gz there");
}

std::vector<std::string> class_names(const fs::path& file, std::int64_t count) {
  if (!is_there(file)) return numbered_classes(count);
  std::vector<std::string> names;
  for_each_line(file, [&](std::string_view line, std::int64_t) { names.emplace_back(line); });
  if (std::ssize(names) == count) return names;
  throw InputError(file.string() + " names " + std::to_string(names.size()) + " classes, not " +
                   std::to_string(count));
}

std::vector<std::string> class_names(const fs::path& folder, CifarLabels labels) {
  if (labels == CifarLabels::Fine) return class_names(folder / "fine_label_names.txt", 100);
  if (labels == CifarLabels::Coarse) return class_names(folder / "coarse_label_names.txt", 20);
  return class_names(folder / "batches.meta.txt", 10);
}

}  // namespace

CifarFiles::CifarFiles(const fs::path& folder, CifarLabels labels, bool train)
    : record_bytes_((labels == CifarLabels::Ten ? 1 : 2) + kImageBytes) {
  const std::vector<std::string> stems = file_stems(labels, train);
  const fs::path found = folder_with_files(folder, labels == CifarLabels::Ten, stems[0]);
  classes_ = class_names(found, labels);
  for (const std::string& stem : stems)
    add(DataFile(found / (stem + ".bin")), labels == CifarLabels::Fine ? 1 : 0);
}

void CifarFiles::add(DataFile file, std::int64_t label_offset) {
  if (file.size() == 0) file.fail("is empty");
  if (file.size() % record_bytes_ != 0) {
    file.fail("is truncated or of another kind: its " + std::to_string(file.size()) +
              " bytes are no whole number of records of " + std::to_string(record_bytes_));
  }
  for (std::int64_t record = 0; record < file.size() / record_bytes_; ++record) {
    std::uint8_t& label = labels_.emplace_back();
    file.read(record * record_bytes_ + label_offset, 1, &label);
    if (label < classes_.size()) continue;
    file.fail("has the label " + std::to_string(label) + " in record " + std::to_string(record) +
              ", but the classes are 0 to " + std::to_string(classes_.size() - 1));
  }
  files_.push_back(std::move(file));
}

void CifarFiles::read_image(std::int64_t index, void* target) const {
  std::int64_t end = (index + 1) * record_bytes_;
  auto file = files_.begin();
  for (; end > file->size(); ++file) end -= file->size();
  file->read(end - kImageBytes, kImageBytes, target);
}

}  // namespace muster::data
