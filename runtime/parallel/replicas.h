#pragma once

#include <string>
#include <unordered_set>
#include <vector>

#include <muster/communicator.h>
#include <torch/ordered_dict.h>

// Tensors of which every rank holds a copy.
namespace muster::parallel {

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};

using TensorSet = std::unordered_set<const c10::TensorImpl*>;

/// Leaves out what is undefined, tied to an earlier tensor, or in `skipped`.
std::vector<NamedTensor> distinct(const torch::OrderedDict<std::string, at::Tensor>& tensors,
                                  TensorSet skipped = {});

/// Throws InputError on all ranks, naming the first difference, unless they have tensors of the same names,
/// forms and layouts, and the same line of `settings`. Collective.
void check_same_on_all_ranks(const std::vector<NamedTensor>& tensors, const std::string& settings,
                             const Communicator& channel);

/// Overwrites tensors that are many and small with those of `root`, in one message for each element type.
/// Collective.
void broadcast_together(const std::vector<NamedTensor>& tensors, int root, const Communicator& channel);

}  // namespace muster::parallel
