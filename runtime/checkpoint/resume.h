#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <muster/state_dict.h>
#include <muster/world.h>

#include "formats/stored_checkpoint.h"
#include "runtime/checkpoint/settings.h"

namespace muster::checkpoint {

inline std::string file_of(const std::string& part) { return part + ".safetensors"; }

/// What, beside the world size, decides the last bits of a step.
std::map<std::string, std::string> conditions_of(const World& world);

struct Resumed {
  std::int64_t step;
  std::vector<Change> changes;  ///< of the settings, none of which is refused
};

/// Loads rank 0's `source`, if it has one, into the parts of all ranks. Throws InputError on all ranks if it
/// does not fit any one; `way_out` ends that message. Collective.
std::optional<Resumed> resume(World& world, const std::optional<formats::StoredCheckpoint>& source,
                              const Parts& parts, const Settings& settings, const std::string& way_out);

}  // namespace muster::checkpoint
