#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <muster/log.h>
#include <muster/state_dict.h>

// Comparing the program's settings with a checkpoint's.
namespace muster::checkpoint {

/// As a manifest has them: "PART.NAME", and the value as text.
using SavedSettings = std::map<std::string, std::string>;

inline constexpr const char* kNotSet = "not set";

template <typename T>
Hyperparameter or_not_set(const std::optional<T>& value) {
  return value ? Hyperparameter(*value) : Hyperparameter(kNotSet);
}

/// The number that a saved setting holds, or else 0.
double number_of(const std::string& text);

/// Those of all parts, as "PART.NAME".
Settings settings_of(const Parts& parts);
SavedSettings as_text(const Settings& settings);

struct Change {
  std::string name;
  std::string before;
  Setting now;
};

/// A part of which only one side has settings is left out.
std::vector<Change> changes_since(const SavedSettings& saved, const Settings& now);

/// Throws InputError, which names them all, if any of the changes is to be refused.
void refuse_forbidden(const std::vector<Change>& changes);

/// After the load, which has left the settings as `loaded`: says which side wins, and makes it so. `kept` is
/// what later checkpoints will have.
void carry_out(const std::vector<Change>& changes, const Settings& loaded, SavedSettings& kept, Log& log);

}  // namespace muster::checkpoint
