#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/optim/optimizer.h>

namespace muster::fused {

/// What one call of a kernel updates: alike parameters of one group.
struct Update {
  // With an entry for each parameter, whole.
  std::vector<at::Tensor> parameters{};
  std::vector<at::Tensor> gradients{};
  std::vector<at::Tensor> steps{};  ///< the updates that each has had, if the rule counts them

  // With an entry for each piece that this rank updates.
  std::vector<std::size_t> owners{};  ///< the index of its parameter
  std::vector<at::Tensor> parameter_pieces{};
  std::vector<at::Tensor> gradient_pieces{};
  std::map<std::string, std::vector<at::Tensor>> buffers{};

  bool first = false;  ///< whether the buffers are new, and so zero
};

/// The arithmetic of one kind of optimizer. Each call throws InputError for the options of another kind.
class Rule {
 public:
  using Options = torch::optim::OptimizerOptions;

  /// The rule that takes such options.
  static const Rule& of(const Options& options);
  virtual ~Rule() = default;

  /// As checkpoints name it.
  virtual std::string kind() const = 0;
  /// Throws InputError for a value out of range.
  virtual void check(const Options& options) const = 0;
  virtual bool counts_steps() const { return false; }
  /// The tensors that it keeps in the shape of a parameter, under PyTorch's names.
  virtual std::vector<std::string> buffer_names(const Options& options) const = 0;
  /// Changes nothing if there is a `skip` and it holds 1. It is a float on the device of the tensors.
  virtual void apply(Update& update, const Options& options, const std::optional<at::Tensor>& skip) const = 0;
};

}  // namespace muster::fused
