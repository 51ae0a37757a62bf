#pragma once

#include <array>
#include <cstddef>

/// Prints stacks for a signal handler. Looking up names needs locks and memory, which the interrupted code
/// may hold or have spoilt. So a thread of its own does that, and the handler waits for it with a deadline.
namespace muster::link {

struct Stack {
  std::array<void*, 1024> addresses;  ///< innermost first
  std::size_t depth;
};

/// From a signal handler: the stack that the signal has interrupted. If a broken one makes this fault,
/// `stack` has what was found up to there.
void capture_stack(Stack& stack);

struct StackReport {
  std::array<char, 400> head_line;  ///< ends with a zero
  Stack stack;
  Stack of_loader;  ///< of the thread that the other waits for, or empty
};

void start_stack_printer();

/// Writes the report to stderr in one piece, or if the printer cannot, with bare symbols. Safe in a signal
/// handler, on one thread at a time. `report` must last as long as the process.
void print_stacks(const StackReport& report);

/// For the handler of a crash. On the printer's own thread, it gives that up and never returns.
void retire_if_stack_printer();

}  // namespace muster::link
