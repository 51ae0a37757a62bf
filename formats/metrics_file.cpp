#include "formats/metrics_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <string_view>
#include <utility>

#include <nlohmann/json.hpp>

#include "formats/files.h"

namespace muster::formats {
namespace {

using OrderedJson = nlohmann::ordered_json;

bool is_line_up_to(std::string_view line, std::int64_t step) {
  const OrderedJson json = OrderedJson::parse(line, nullptr, /*allow_exceptions=*/false);
  const auto found = json.find("step");
  return found != json.end() && found->is_number_integer() && found->get<std::int64_t>() <= step;
}

// Searches from the end, since a resume drops few lines of many.
std::string_view lines_up_to(std::string_view text, std::int64_t step) {
  while (!text.empty()) {
    const std::size_t start = text.substr(0, text.size() - 1).rfind('\n') + 1;  // npos + 1 is 0
    if (is_line_up_to(text.substr(start), step)) break;
    text = text.substr(0, start);
  }
  return text;
}

}  // namespace

MetricsFile::MetricsFile(std::filesystem::path path, std::int64_t step) : path_(std::move(path)) {
  create_folder(path_.parent_path());
  file_.reset(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file_) throw_file_error("open", path_);
  const std::string text = read_file(path_);
  const std::string_view kept = lines_up_to(text, step);
  const std::string_view line_end = kept.empty() || kept.ends_with('\n') ? "" : "\n";
  if (::ftruncate(file_.get(), std::ssize(kept)) != 0 || !os::write_all(file_.get(), line_end)) {
    throw_file_error("write", path_);
  }
}

void MetricsFile::append(std::int64_t step, std::int64_t epoch, const std::map<std::string, double>& values) {
  OrderedJson line = {{"step", step}, {"epoch", epoch}};
  for (const auto& [name, value] : values) line.emplace(name, value);
  const std::string text = line.dump(-1, ' ', false, OrderedJson::error_handler_t::replace) + "\n";
  if (!os::write_all(file_.get(), text)) throw_file_error("write", path_);
}

void MetricsFile::sync() {
  if (::fsync(file_.get()) != 0) throw_file_error("write", path_);
}

}  // namespace muster::formats
