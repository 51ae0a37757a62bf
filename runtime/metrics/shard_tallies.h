#pragma once

#include <map>
#include <string>
#include <vector>

#include <ATen/ATen.h>
#include <muster/metrics.h>

#include "runtime/checkpoint/entries.h"

namespace muster::detail {

/// What one shard has added, or outside a reproducible run one rank.
struct ShardTallies {
  void add(const Metrics& metrics, const std::string& metric, const at::Tensor& tally) {
    std::vector<at::Tensor>& own = pieces[metric];
    if (metrics.at(metric).keeps_rows) {
      if (!tally.defined() || tally.dim() == 0)
        throw InputError("the metric '" + metric + "' must give rows");
      own.push_back(tally.to(at::kCPU, at::kDouble, false, /*copy=*/true));
    } else if (!tally.defined() || (!own.empty() && own[0].sizes() != tally.sizes())) {
      throw InputError("the metric '" + metric + "' must give one shape for all batches, and now gave " +
                       checkpoint::describe(tally));
    } else if (own.empty()) {
      own.push_back(tally.to(at::kDouble, false, /*copy=*/true));
    } else {
      own[0] += tally.to(own[0].device());
    }
  }

  StateDict totals() const {
    StateDict joined;
    for (const auto& [metric, own] : pieces) joined[metric] = (own.size() == 1 ? own[0] : at::cat(own)).cpu();
    return joined;
  }

  std::map<std::string, std::vector<at::Tensor>> pieces;  // a sum, or rows; of all metrics or of none
};

}  // namespace muster::detail
