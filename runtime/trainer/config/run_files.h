#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

// What a job leaves in its folder, beside what its handlers do.
namespace muster::config {

/// Writes `text` to `run_folder`/effective-config.toml. If that holds another text, it is first copied to
/// effective-config.N.toml, with the lowest N that is free, and the copy's path is returned.
std::optional<std::filesystem::path> save_config(const std::filesystem::path& run_folder,
                                                 const std::string& text);

struct Figure {
  std::vector<std::int64_t> shape;
  std::vector<double> numbers;  ///< row by row
};

/// Writes a JSON object of numbers and nested lists. A number that is not finite is null.
void save_figures(const std::filesystem::path& file, const std::map<std::string, Figure>& figures);

}  // namespace muster::config
