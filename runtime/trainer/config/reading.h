#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <muster/config.h>

#include "runtime/trainer/config/source.h"

namespace muster::config {

using Scalars = std::map<std::string, std::variant<bool, std::int64_t, double, std::string>>;

/// What a Config throws: an error that already says where in the config it lies.
class Mistake : public InputError {
 public:
  using InputError::InputError;
};

/// One pass over a config, which knows afterwards what was asked for.
class Reading {
 public:
  /// Throws InputError for text that is not TOML, and for a setting that cannot be applied.
  explicit Reading(const Source& source);

  Config root() const { return Config(root_); }

  /// Throws InputError for a key that nobody has asked for, in a table from which something has been read.
  void refuse_unknown_keys() const;
  /// The same in all tables, once the reading is over.
  void finish() const;

  /// All that was read, with settings and defaults, as TOML that reads the same.
  std::string effective_text() const;
  /// The same by path, such as "optimizer.lr". A list is its text.
  Scalars effective_values() const;

 private:
  std::shared_ptr<Table> root_;
};

/// The longest wait for another rank, from the table [world].
std::chrono::seconds timeout_in(const Config& world);
/// The same from a config that may have any mistake, or no text: then its settings count, or the default.
std::chrono::seconds likely_timeout(const Source& source);

/// "did you mean 'x'?", or if none of `names` is near, a list of them.
std::string suggestion(std::string_view written, const std::vector<std::string>& names);

}  // namespace muster::config
