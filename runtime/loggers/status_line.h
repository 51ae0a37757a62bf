#pragma once

#include <string_view>

// Keeps one line, such as a progress bar, below all else that this process prints to its terminal. Like
// stderr it belongs to the process, and any thread may use it.
//
// From the first line on, `stderr`, std::cerr and std::clog are replaced by streams that erase it before they
// write and draw it again after; so are `stdout` and std::cout if they go to the same place. The descriptors
// stay as they are and no thread relays anything, so a process that dies loses none of its last words.
namespace muster::loggers {

/// `line` must fit on one row. An empty one removes it.
void show_status(std::string_view line);

/// Writes whole lines to stderr, from the start of a row.
void print_lines(std::string_view lines);

/// Has stdout pass on each line at once, as if it were the terminal that the launcher shows it on.
void buffer_stdout_by_lines();

}  // namespace muster::loggers
