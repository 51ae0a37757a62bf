#pragma once

#include <muster/state_dict.h>

namespace muster::checkpoint {

/// The generators of the CPU and of the device. One that was not saved, since the run has moved from the CPU
/// to a GPU, stays as it is.
Stateful random_state(c10::Device device);

/// Runs `action`, and puts the generators back: for code that an unbroken run would not come by.
void without_drawing(c10::Device device, const std::function<void()>& action);

}  // namespace muster::checkpoint
