#include "formats/metrics_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <optional>
#include <string_view>
#include <utility>

#include <nlohmann/json.hpp>

#include "formats/files.h"
#include "formats/storage.h"

namespace muster::formats {
namespace {

using OrderedJson = nlohmann::ordered_json;

OrderedJson parse_line(std::string_view line) {
  return OrderedJson::parse(line, nullptr, /*allow_exceptions=*/false);
}

std::optional<std::int64_t> step_of(const OrderedJson& line) {
  const auto found = line.find("step");
  return found != line.end() && found->is_number_integer() ? std::optional(found->get<std::int64_t>())
                                                           : std::nullopt;
}

}  // namespace

MetricsFile::MetricsFile(std::filesystem::path path, std::int64_t step) : path_(std::move(path)) {
  const Storage storage;
  const bool exists = storage.status(path_).kind == FileStatus::Kind::File;

  // From the end, since a resume drops few lines of many.
  const std::string text = exists && step > 0 ? read_file(path_) : "";
  std::string_view kept = text;
  while (!kept.empty()) {
    const std::size_t start = kept.substr(0, kept.size() - 1).rfind('\n') + 1;  // npos + 1 is 0
    if (const auto own = step_of(parse_line(kept.substr(start))); own && *own <= step) {
      last_line_ = kept.substr(start);
      last_line_start_ = static_cast<std::int64_t>(start);
      break;
    }
    kept = kept.substr(0, start);
  }

  // A new file, so that an earlier attempt that was only frozen writes to one that nobody reads.
  if (exists) replace_file(storage.resolve(path_), kept);
  create_folder(path_.parent_path());
  file_.reset(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file_) throw_file_error("open", path_);
  if (!kept.empty() && !kept.ends_with('\n')) replace_last_line(last_line_ + "\n");
}

void MetricsFile::append(std::int64_t step, std::int64_t epoch, const std::map<std::string, double>& values) {
  OrderedJson line = parse_line(last_line_);
  if (step_of(line) != step) {
    line = {{"step", step}, {"epoch", epoch}};
    last_line_start_ += std::ssize(std::exchange(last_line_, ""));
  }
  for (const auto& [name, value] : values) line[name] = value;
  replace_last_line(line.dump(-1, ' ', false, OrderedJson::error_handler_t::replace) + "\n");
}

void MetricsFile::replace_last_line(std::string line) {
  if ((!last_line_.empty() && ::ftruncate(file_.get(), last_line_start_) != 0) ||
      !os::write_all(file_.get(), line)) {
    throw_file_error("write", path_);
  }
  last_line_ = std::move(line);
}

void MetricsFile::sync() {
  if (::fsync(file_.get()) != 0) throw_file_error("write", path_);
}

}  // namespace muster::formats
