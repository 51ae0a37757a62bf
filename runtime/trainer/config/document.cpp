#include "runtime/trainer/config/document.h"

#include <algorithm>
#include <sstream>
#include <utility>

#include <muster/error.h>

#include "cluster/spelling.h"
#include "runtime/data/files/text_file.h"

namespace muster::config {
namespace {

// toml++ recurses once for each part of a dotted key, and sets no limit of its own.
constexpr std::ptrdiff_t kMaxDots = 10'000;

void limit_depth(const std::string& text, const std::string& place) {
  if (std::ranges::count(text, '.') <= kMaxDots) return;
  throw InputError(place + " is too large: a config has at most " + std::to_string(kMaxDots) + " dots");
}

std::string advice_on(const toml::parse_error& error, const std::string& text) {
  std::istringstream lines(text);
  std::string line;
  for (toml::source_index number = 0; number < error.source().begin.line; ++number) std::getline(lines, line);
  const auto mentions = [&](std::string_view words) {
    return error.description().find(words) != std::string_view::npos;
  };
  if (mentions("utf-8")) return "; save the file as UTF-8 text";
  if (mentions("redefine")) return "";
  if (line.find('\\') != std::string::npos)
    return R"(; a \ in "..." starts an escape, so write a path with /)";
  if (line.find("“") != std::string::npos) return R"(; TOML takes only straight quotes, "like these")";
  return mentions("value") || mentions("boolean") || mentions("floating-point") ? "; text needs \"quotes\""
                                                                                : "";
}

/// A table with the one entry "value". Its nodes have `flag` as their source.
toml::table parse_value(const std::string& text, const std::string& flag) {
  const bool bare = text.find_first_of("[{\"'") != 0;
  try {
    toml::table parsed = toml::parse("value = " + text, flag);
    if (parsed.size() == 1) return parsed;
    if (!bare) throw InputError(flag + ": there is more than one value");
  } catch (const toml::parse_error& error) {
    if (!bare) throw InputError(flag + ": " + std::string(error.description()) + advice_on(error, text));
  }
  toml::table parsed = toml::parse("value = ''", flag);
  parsed["value"].ref<std::string>() = text;
  return parsed;
}

/// Replaces or adds one entry of a table, or replaces one of a list. Returns the entry.
toml::node& put(toml::node& parent, const toml::path_component& step, toml::node&& value) {
  if (toml::table* table = parent.as_table()) {
    return table->insert_or_assign(step.key(), std::move(value)).first->second;
  }
  toml::array& list = *parent.as_array();
  return *list.replace(list.cbegin() + static_cast<std::ptrdiff_t>(step.index()), std::move(value));
}

/// The entry that `step` leads to, or null for a key that is new.
toml::node* entry_of(toml::node& parent, const toml::path_component& step, const std::string& flag) {
  if (step.type() == toml::path_component_type::key) {
    if (parent.is_table()) return parent.as_table()->get(step.key());
    throw InputError(flag + ": what stands before " + in_quotes(step.key()) + " is not a table" +
                     (parent.is_array() ? "; name an item of the list, as in list[0].key" : ""));
  }
  if (parent.is_array() && step.index() < parent.as_array()->size())
    return &parent.ref<toml::array>()[step.index()];
  throw InputError(flag + ": there is no item [" + std::to_string(step.index()) + "]; they count from 0");
}

}  // namespace

std::string read_text(const std::string& file) {
  if (const data::DataFile raw(file); raw.size() > kMaxFileBytes) {
    raw.fail("is too large: a config has at most " + std::to_string(kMaxFileBytes >> 10) + " KiB");
  }
  const data::DataFile text = data::open_text(file);
  return text.read_up_to(0, text.size());
}

Document::Document(const Source& source) : file_(source.file) {
  limit_depth(source.text, file_);
  try {
    root_ = toml::parse(source.text, file_);
  } catch (const toml::parse_error& error) {
    throw InputError(file_ + ":" + std::to_string(error.source().begin.line) + ": " +
                     std::string(error.description()) + advice_on(error, source.text));
  }
  for (const std::string& setting : source.settings) apply(setting);
}

void Document::apply(const std::string& setting) {
  const std::string flag = "--set " + in_quotes(setting);
  limit_depth(setting, flag);
  const std::size_t equals = std::min(setting.find('='), setting.size());
  const toml::path path(std::string_view(setting).substr(0, equals));
  if (equals == 0 || path.empty() || equals + 1 >= setting.size()) {
    throw InputError(flag + ": write KEY=VALUE, as in --set optimizer.lr=0.1");
  }
  toml::node* parent = &root_;
  for (std::size_t i = 0; i + 1 < path.size(); ++i) {
    toml::node* entry = entry_of(*parent, path[i], flag);
    if (entry && !entry->is_array() && path[i + 1].type() == toml::path_component_type::array_index) {
      toml::table made = parse_value("[]", flag);  // a lone value is a list of one
      made["value"].as_array()->push_back(std::move(*entry));
      entry = &put(*parent, path[i], std::move(*made.get("value")));
    } else if (!entry || entry->is_boolean() || entry->is_string()) {  // absent, or a short form of a table
      toml::table made = parse_value("{}", flag);
      if (entry && entry->is_string()) made["value"].as_table()->insert("name", std::move(*entry));
      entry = &put(*parent, path[i], std::move(*made.get("value")));
    }
    parent = entry;
  }
  const toml::path_component& last = path[path.size() - 1];
  entry_of(*parent, last, flag);
  const std::string text = setting.substr(equals + 1);
  const toml::node& value = put(*parent, last, std::move(*parse_value(text, flag).get("value")));
  if (value.is_value() && !value.is_string()) bare_words_[value.source().path] = text;
}

std::string Document::place_of(const toml::node& node) const {
  const toml::source_region& source = node.source();
  if (&node == &root_ || !source.path) return file_;
  return source.path == root_.source().path ? file_ + ":" + std::to_string(source.begin.line) : *source.path;
}

std::optional<std::string> Document::text_of(const toml::node& node) const {
  const auto word = bare_words_.find(node.source().path);
  return word == bare_words_.end() ? node.value_exact<std::string>() : word->second;
}

}  // namespace muster::config
