#include "collectives/process_group.h"

#include <vector>

namespace muster::collectives {
namespace {

template <typename Options>
Options reducing_with(ReduceOp op) {
  Options options;
  if (op == ReduceOp::Min) options.reduceOp = c10d::ReduceOp::MIN;
  if (op == ReduceOp::Max) options.reduceOp = c10d::ReduceOp::MAX;
  return options;
}

}  // namespace

// What is only copied goes as bytes, since the groups know only some element types.
c10::intrusive_ptr<c10d::Work> issue(c10d::Backend& group, const Call& call, const at::Tensor& input,
                                     const at::Tensor& output) {
  switch (call.kind) {
    case Call::Kind::AllReduce: {
      std::vector tensors = {output};
      return group.allreduce(tensors, reducing_with<c10d::AllreduceOptions>(call.op));
    }
    case Call::Kind::Broadcast: {
      std::vector tensors = {output.view(at::kByte)};
      c10d::BroadcastOptions options;
      options.rootRank = call.root;
      return group.broadcast(tensors, options);
    }
    case Call::Kind::AllGather: {
      at::Tensor from = input.view(at::kByte);
      at::Tensor to = output.view(at::kByte);
      return group._allgather_base(to, from);
    }
    case Call::Kind::ReduceScatter: {
      at::Tensor from = input;
      at::Tensor to = output;
      return group._reduce_scatter_base(to, from, reducing_with<c10d::ReduceScatterOptions>(call.op));
    }
    default: return group.barrier();
  }
}

}  // namespace muster::collectives
