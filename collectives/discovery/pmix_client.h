#pragma once

#include <chrono>
#include <optional>
#include <string>

#include <muster/error.h>

/// The notice board that mpirun keeps for its job, reached through libpmix, which is opened at run time. It
/// is apart from the data that MPI_Init exchanges, so that call may come before or after.
namespace muster::collectives::discovery::pmix {

/// There is no libpmix, or it cannot do what is asked.
class Unavailable : public Error {
 public:
  using Error::Error;
};

/// If `key` has a value already, that stands.
void publish(const std::string& key, const std::string& value, std::chrono::milliseconds timeout);

/// Waits for another rank to publish `key`. There is no result if none does in time.
std::optional<std::string> look_up(const std::string& key, std::chrono::milliseconds timeout);

}  // namespace muster::collectives::discovery::pmix
