#pragma once

#include <string>
#include <vector>

#include <muster/state_dict.h>

namespace muster {

struct PretrainedOptions {
  /// Submodules or tensors that keep their own values, such as "fc" for a new head.
  std::vector<std::string> except{};
};

/// load_state_dict() for weights from elsewhere. They may be of any floating type; may lack the batch norms'
/// num_batches_tracked and all but one name of a tied tensor; and may all be named "module.NAME" or
/// "_orig_mod.NAME", as Python's wrappers leave them. Any other difference throws InputError, which lists
/// them all, and changes nothing.
void load_pretrained(torch::nn::Module& module, StateDict weights, const PretrainedOptions& options = {});

}  // namespace muster
