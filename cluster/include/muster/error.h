#pragma once

#include <stdexcept>

namespace muster {

/// The exit status of a program that was given bad input (EX_USAGE). `muster` does not restart such a job.
inline constexpr int kExitBadInput = 64;

/// The exit status of a program that was told to make way, and has saved its run (EX_TEMPFAIL). Running the
/// same command again goes on from there.
inline constexpr int kExitPreempted = 75;

/// The base of Muster's exceptions. The message is one line that names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A flag, option, file or environment variable is wrong. Running the same command again cannot help.
class InputError : public Error {
 public:
  using Error::Error;
};

/// Another rank has failed, has left or does not answer. The first cause is on that rank.
class PeerError : public Error {
 public:
  using Error::Error;
};

/// A signal, or the end of the allocation, has asked the job to make way, and all ranks have saved the run.
/// It is thrown so that the code after the training does not take an unfinished run for a finished one.
class Preempted : public Error {
 public:
  using Error::Error;
};

}  // namespace muster
