#pragma once

namespace muster {

/// Prints the exception being handled as one line, and returns the exit status for it: kExitBadInput for an
/// InputError, kExitPreempted for Preempted, which only rank 0 prints, and otherwise 1. Call it from a catch
/// block:
///
///     int main() try { ... } catch (...) { return muster::report_failure(); }
///
/// A failure that is likely to be an echo (a PeerError, or an InputError on a rank other than 0) is held back
/// for a few seconds. The launcher ends the rank in that time, and the first cause stands alone.
///
/// Once a World has been made, an Error that nobody catches gets the same line and status, but no destructor
/// runs. Any other exception then gets the line, and aborts with a backtrace.
[[nodiscard]] int report_failure();

}  // namespace muster
