#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/trainer/config/document.h"
#include "runtime/trainer/config/reading.h"

namespace muster::config {

/// What a Config is a handle to: a table of the document, and what has been asked of it.
struct Table {
  struct Question {
    std::string key;
    std::string answer{};  ///< as TOML; empty if there is no value, or if `tables` are the answer
    std::optional<Scalars::mapped_type> scalar{};
    std::vector<std::shared_ptr<Table>> tables{};
    bool is_list = false;
  };

  /// Null if the user has not given the key.
  const toml::node* entry(std::string_view key) const;
  /// Notes that `key` is known here.
  Question& ask(const std::string& key);
  /// The keys that are given, but have not been asked for.
  std::vector<std::string> unknown_keys() const;
  /// For example "optimizer.lr".
  std::string path_of(const std::string& key) const;

  std::shared_ptr<const Document> document;
  /// A table, the text that stands for {name = ...}, or anything else for an empty table.
  const toml::node* node;
  std::string path;
  std::string place;  ///< for messages; if the table is absent, that of the nearest one around it
  std::shared_ptr<const toml::node> made_up{};  ///< owns `node`, if that is a default
  std::vector<Question> questions{};
};

}  // namespace muster::config
