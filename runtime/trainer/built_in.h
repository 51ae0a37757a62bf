#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <muster/registry.h>

namespace muster::job {

/// Ends the name of an evaluation of the averaged weights: "val_average".
inline constexpr const char* kAveraged = "_average";

/// Adds the datasets, transforms and models.
void add_inputs_and_models(Registry& registry);

/// What the name under `key` stands for.
template <typename Meaning>
const Meaning& choose(const Config& config, const std::string& key,
                      const std::map<std::string, Meaning>& meanings,
                      std::optional<std::string> fallback = {}) {
  std::vector<std::string> names;
  names.reserve(meanings.size());
  for (const auto& [name, meaning] : meanings) names.push_back(name);
  return meanings.at(config.choice(key, names, std::move(fallback)));
}

}  // namespace muster::job
