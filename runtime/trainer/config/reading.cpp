#include "runtime/trainer/config/reading.h"

#include <algorithm>
#include <cctype>

#include "cluster/spelling.h"
#include "runtime/trainer/config/table.h"

namespace muster::config {
namespace {

constexpr int kTimeoutSeconds = 1800;

std::vector<std::string> keys_of(const Table& table) {
  std::vector<std::string> keys(table.questions.size());
  std::ranges::transform(table.questions, keys.begin(), &Table::Question::key);
  return keys;
}

// A key is easily put under the wrong heading, above all one that belongs before the first.
std::optional<std::string> home_of(const std::string& key, const Table& table) {
  const auto asked = std::ranges::find(table.questions, key, &Table::Question::key);
  if (asked != table.questions.end()) {
    return table.path.empty() ? "at the top, before any [table]" : "in [" + table.path + "]";
  }
  for (const Table::Question& question : table.questions) {
    if (question.is_list || question.tables.empty()) continue;
    if (auto home = home_of(key, *question.tables.front())) return home;
  }
  return std::nullopt;
}

void refuse_unknown(const Table& table, const Table& root, bool finished) {
  if (!finished && table.questions.empty()) return;
  if (const std::vector<std::string> unknown = table.unknown_keys(); !unknown.empty()) {
    const std::string& key = unknown.front();
    const toml::node& node = *table.entry(key);
    std::string advice = suggestion(key, keys_of(table));
    if (const auto home = home_of(key, root); home && !advice.ends_with('?'))
      advice += "; there is one " + *home;
    throw Mistake(table.document->place_of(node) + ": there is no " + (node.is_table() ? "table " : "key ") +
                  in_quotes(key) + (table.path.empty() ? "" : " in " + table.path) + "; " + advice);
  }
  for (const Table::Question& question : table.questions) {
    for (const auto& inner : question.tables) refuse_unknown(*inner, root, finished);
  }
}

std::string inline_text(const Table& table);

// Empty if the key has no value.
std::string inline_text(const Table::Question& question, const std::string& gap) {
  if (!question.is_list)
    return question.tables.empty() ? question.answer : inline_text(*question.tables.front());
  std::string text;
  for (const auto& table : question.tables) text += gap + inline_text(*table) + ",";
  return "[" + text + (text.empty() ? "" : gap.substr(0, 1)) + "]";
}

std::string key_text(const std::string& key) {
  const auto plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-';
  };
  return std::ranges::all_of(key, plain) ? key : '"' + key + '"';
}

std::string inline_text(const Table& table) {
  std::string text;
  for (const Table::Question& question : table.questions) {
    const std::string value = inline_text(question, " ");
    if (!value.empty()) text += (text.empty() ? "" : ", ") + key_text(question.key) + " = " + value;
  }
  return "{" + text + "}";
}

std::string section_text(const Table& table, const std::string& prefix) {
  std::string values;
  std::string sections;
  for (const Table::Question& question : table.questions) {
    const std::string key = key_text(question.key);
    if (!question.is_list && !question.tables.empty()) {
      const std::string path = prefix + key;
      sections.append("\n[").append(path).append("]\n") += section_text(*question.tables.front(), path + ".");
    } else if (const std::string value = inline_text(question, "\n  "); !value.empty()) {
      values.append(key).append(" = ").append(value) += '\n';
    }
  }
  return values + sections;
}

void collect(const Table& table, Scalars& values) {
  for (const Table::Question& question : table.questions) {
    if (!question.is_list && !question.tables.empty()) {
      collect(*question.tables.front(), values);
    } else if (const std::string text = inline_text(question, " "); !text.empty()) {
      values[table.path_of(question.key)] = question.scalar.value_or(text);
    }
  }
}

}  // namespace

const toml::node* Table::entry(std::string_view key) const {
  if (!node) return nullptr;
  if (node->is_table()) return node->as_table()->get(key);
  return node->is_string() && key == "name" ? node : nullptr;
}

Table::Question& Table::ask(const std::string& key) {
  const auto asked = std::ranges::find(questions, key, &Question::key);
  return asked == questions.end() ? questions.emplace_back(Question{key}) : *asked;
}

std::vector<std::string> Table::unknown_keys() const {
  std::vector<std::string> given;
  if (node && node->is_string()) given.emplace_back("name");
  if (node && node->is_table()) {
    for (const auto& [key, value] : *node->as_table()) given.emplace_back(key.str());
  }
  std::erase_if(
      given, [&](const std::string& key) { return std::ranges::count(questions, key, &Question::key) > 0; });
  return given;
}

std::string Table::path_of(const std::string& key) const {
  return path + (path.empty() || key.empty() ? "" : ".") + key;
}

Reading::Reading(const Source& source) {
  const auto document = std::make_shared<const Document>(source);
  root_ = std::make_shared<Table>(Table{document, &document->root(), "", source.file});
}

void Reading::refuse_unknown_keys() const { refuse_unknown(*root_, *root_, /*finished=*/false); }

void Reading::finish() const { refuse_unknown(*root_, *root_, /*finished=*/true); }

std::string Reading::effective_text() const { return section_text(*root_, ""); }

Scalars Reading::effective_values() const {
  Scalars values;
  collect(*root_, values);
  return values;
}

std::chrono::seconds timeout_in(const Config& world) {
  return std::chrono::seconds(world.get<int>("timeout_seconds", kTimeoutSeconds, {.min = 1}));
}

std::chrono::seconds likely_timeout(const Source& source) try {
  Source relevant = source;  // another setting may not apply without the text
  std::erase_if(relevant.settings, [](const std::string& setting) { return !setting.starts_with("world"); });
  return timeout_in(Reading(relevant).root().table("world"));
} catch (const InputError&) {
  return std::chrono::seconds(kTimeoutSeconds);
}

std::string suggestion(std::string_view written, const std::vector<std::string>& names) {
  std::string lower(written);
  std::ranges::transform(lower, lower.begin(), [](unsigned char letter) { return std::tolower(letter); });
  const std::vector<std::string_view> views(names.begin(), names.end());
  if (const auto closest = closest_name(lower, views)) {
    return "did you mean " + in_quotes(*closest) + "?";
  }
  std::string list;
  for (const std::string& name : names) list += (list.empty() ? "" : ", ") + name;
  return names.empty() ? "none is known here" : "choose from " + list;
}

}  // namespace muster::config
