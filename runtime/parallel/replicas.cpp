#include "runtime/parallel/replicas.h"

#include <map>
#include <sstream>

#include <ATen/ATen.h>

#include "runtime/checkpoint/entries.h"

namespace muster::parallel {

std::vector<NamedTensor> distinct(const torch::OrderedDict<std::string, at::Tensor>& tensors,
                                  TensorSet skipped) {
  std::vector<NamedTensor> result;
  for (const auto& item : tensors) {
    if (item.value().defined() && skipped.insert(item.value().unsafeGetTensorImpl()).second) {
      result.push_back({item.key(), item.value()});
    }
  }
  return result;
}

// Strides count too, since buckets hold gradients in the layout of their parameters.
void check_same_on_all_ranks(const std::vector<NamedTensor>& tensors, const std::string& settings,
                             const Communicator& channel) {
  std::string own;
  for (const auto& [name, tensor] : tensors) {
    own += c10::str("'", name, "' as ", checkpoint::describe(tensor),
                    tensor.requires_grad() ? "" : " without gradient",
                    tensor.is_contiguous() ? "" : c10::str(" with strides ", tensor.strides()), "\n");
  }
  own += "nothing more\n" + settings + "\n";
  std::string first = own;
  channel.broadcast(first);

  std::string difference;
  std::istringstream own_lines(own);
  std::istringstream first_lines(first);
  for (std::string a, b; difference.empty() && std::getline(first_lines, a) && std::getline(own_lines, b);) {
    if (a != b) difference = c10::str("rank 0 has ", a, " where rank ", channel.rank(), " has ", b);
  }
  for (const std::string& any : channel.all_gather(difference)) {
    if (!any.empty()) throw InputError("the models of the ranks differ: " + any);
  }
}

void broadcast_together(const std::vector<NamedTensor>& tensors, int root, const Communicator& channel) {
  std::map<at::ScalarType, std::vector<at::Tensor>> by_type;
  // variable_data(): to a graph that is still to be run backward, this is no change in place.
  for (const auto& [name, tensor] : tensors) by_type[tensor.scalar_type()].push_back(tensor.variable_data());
  for (const auto& [type, alike] : by_type) {
    std::vector<at::Tensor> rows;
    for (const at::Tensor& tensor : alike) rows.push_back(tensor.flatten());
    const at::Tensor flat = at::cat(rows);
    channel.broadcast(flat, root);
    std::int64_t offset = 0;
    for (const at::Tensor& tensor : alike) {
      tensor.copy_(flat.narrow(0, offset, tensor.numel()).view_as(tensor));
      offset += tensor.numel();
    }
  }
}

}  // namespace muster::parallel
