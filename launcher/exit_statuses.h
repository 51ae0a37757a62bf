#pragma once

/// The statuses that `muster` exits with when the cause is not a rank's own. They are those of sysexits.h
/// and of the shell. See also kExitBadInput and kExitPreempted.
namespace muster::launcher {

inline constexpr int kExitHostLost = 69;
/// Several attempts in a row have not led to a newer checkpoint.
inline constexpr int kExitFruitless = 70;
inline constexpr int kExitNoResources = 71;
inline constexpr int kExitOutputLost = 74;
/// ETIMEDOUT, as with mpirun.
inline constexpr int kExitTimedOut = 110;
/// As with timeout(1).
inline constexpr int kExitHung = 124;
inline constexpr int kExitCannotRun = 126;
inline constexpr int kExitNotFound = 127;

}  // namespace muster::launcher
