#pragma once

namespace muster::startup {

/// From now on, an Error that nobody catches ends the process with the line and status of report_failure().
/// Any other exception gets that line and then aborts, for a backtrace of where it was last thrown. A
/// terminate handler of the program's own is left in place.
void report_uncaught_exceptions();

}  // namespace muster::startup
