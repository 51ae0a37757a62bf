#pragma once

#include <toml++/toml.h>

#include <map>
#include <optional>
#include <string>

#include "runtime/trainer/config/source.h"

namespace muster::config {

/// A parsed config, with its settings applied.
class Document {
 public:
  /// Throws InputError for text that is not TOML, and for a setting that cannot be applied.
  explicit Document(const Source& source);

  const toml::table& root() const { return root_; }
  /// "job.toml:7" or "--set a=b", for a message.
  std::string place_of(const toml::node& node) const;
  /// The text of a string, or of a value that was typed without quotes after --set, whatever it looks like.
  std::optional<std::string> text_of(const toml::node& node) const;

 private:
  void apply(const std::string& setting);

  std::string file_;
  toml::table root_;
  std::map<toml::source_path_ptr, std::string> bare_words_;  // by the flag that a node came from
};

}  // namespace muster::config
