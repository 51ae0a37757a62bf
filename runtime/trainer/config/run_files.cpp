#include "runtime/trainer/config/run_files.h"

#include <span>

#include <nlohmann/json.hpp>

#include "formats/files.h"

namespace muster::config {
namespace {

namespace fs = std::filesystem;

nlohmann::json nested(std::span<const std::int64_t> shape, std::span<const double> numbers) {
  if (shape.empty()) return numbers.front();
  nlohmann::json rows = nlohmann::json::array();
  for (std::int64_t row = 0; row < shape.front(); ++row) {
    const std::size_t length = numbers.size() / shape.front();
    rows.push_back(nested(shape.subspan(1), numbers.subspan(row * length, length)));
  }
  return rows;
}

}  // namespace

std::optional<fs::path> save_config(const fs::path& run_folder, const std::string& text) {
  const fs::path current = run_folder / "effective-config.toml";
  std::optional<fs::path> copy;
  if (fs::exists(current)) {
    const std::string earlier = formats::read_file(current);
    if (earlier == text) return std::nullopt;
    for (int number = 1; !copy || fs::exists(*copy); ++number) {
      copy = run_folder / ("effective-config." + std::to_string(number) + ".toml");
    }
    formats::replace_file(*copy, earlier);
  }
  formats::replace_file(current, text);
  return copy;
}

void save_figures(const fs::path& file, const std::map<std::string, Figure>& figures) {
  nlohmann::json object = nlohmann::json::object();
  for (const auto& [name, figure] : figures) object[name] = nested(figure.shape, figure.numbers);
  formats::replace_file(file, object.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

}  // namespace muster::config
