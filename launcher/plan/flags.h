#pragma once

#include <span>
#include <string_view>

namespace muster::launcher {

struct Flag {
  enum class Support { Works, Ignored, Refused };

  /// Without dashes, and separated by spaces. The first is the name by which the code knows the flag.
  std::string_view spellings;
  /// What follows it, for --help: a word for each word that it takes.
  std::string_view values;
  /// What it does, or why it does not.
  std::string_view text;
  Support support = Support::Works;

  std::string_view name() const { return spellings.substr(0, spellings.find(' ')); }
};

std::span<const Flag> all_flags();

/// `written` has one dash or two. Throws InputError with a suggestion.
const Flag& find_flag(std::string_view written);

}  // namespace muster::launcher
