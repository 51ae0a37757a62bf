#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// Takes apart what users write in flags, variables and files.
namespace muster::launcher {

/// The pieces between any of `separators`, without the empty ones.
std::vector<std::string_view> split(std::string_view text, std::string_view separators = " \t");

/// Splits as a shell would, with quotes, backslashes and comments but no expansion. Throws InputError, which
/// calls the text `what`.
std::vector<std::string> shell_words(std::string_view what, std::string_view text);

std::string lower_case(std::string_view text);

/// "1 rank", "2 ranks".
std::string count_of(long long count, std::string_view noun);

/// The value of `text`, if it consists of digits and fits.
std::optional<int> to_number(std::string_view text);

/// Throws InputError, which calls the text `what`, unless it is a number within the bounds.
int whole_number(std::string_view what, std::string_view text, int lowest, int highest);

/// Visits each line of a file, whatever ends it, after any byte-order mark. An InputError from `visit` gains
/// the path and the line's number.
void for_each_line(std::string_view path, std::string_view text,
                   const std::function<void(std::string_view line)>& visit);

/// The words of a line up to any `#`, with each `=` as a word of its own.
std::vector<std::string_view> tokens_of(std::string_view line);

}  // namespace muster::launcher
