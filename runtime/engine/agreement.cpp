#include "runtime/engine/agreement.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include <ATen/ATen.h>

#include "runtime/checkpoint/entries.h"
#include "runtime/checkpoint/tensor_bytes.h"

namespace muster::detail {
namespace {

std::int64_t urgency_of(const std::optional<Agreement::Request>& request) {
  if (!request) return 0;
  return request->outcome == Outcome::Stopped ? 2 : 1;
}

// `own` is empty on a rank that has not asked for this outcome.
std::string reason_of_first(const Communicator& all, const std::string& own) {
  const std::vector<std::string> reasons = all.all_gather(own);
  const auto first = std::ranges::find_if_not(reasons, &std::string::empty);
  if (std::ranges::none_of(reasons, &std::string::empty) || first == reasons.begin()) return *first;
  return c10::str(*first, " (asked by rank ", first - reasons.begin(), ")");
}

std::map<std::string, double> values_of_rank0(const Communicator& all,
                                              const std::map<std::string, double>& own) {
  StateDict numbers;
  for (const auto& [name, value] : own) numbers["value." + name] = checkpoint::number(value);
  std::string bytes = checkpoint::to_bytes(numbers);
  all.broadcast(bytes);
  std::map<std::string, double> values;
  for (const auto& [name, value] : checkpoint::entries_under(checkpoint::from_bytes(bytes), "value.")) {
    values[name] = value.item<double>();
  }
  return values;
}

}  // namespace

void Agreement::ask(Request request) {
  if (request.reason.empty()) request.reason = "no reason was given";
  const std::scoped_lock lock(mutex_);
  if (urgency_of(request) > urgency_of(request_)) request_ = std::move(request);
}

void Agreement::forget_request() {
  const std::scoped_lock lock(mutex_);
  request_.reset();
}

Agreement::News Agreement::exchange(const Communicator& all, const State& state,
                                    const std::map<std::string, double>& measured) {
  const std::optional<Request> own = [this] {
    const std::scoped_lock lock(mutex_);
    return std::exchange(request_, std::nullopt);
  }();
  const std::int64_t length = state.epoch_length.value_or(0);
  std::array<std::int64_t, 6> words = {urgency_of(own),  all.rank() == 0 ? std::ssize(measured) : 0,
                                       state.epoch_step, -state.epoch_step,
                                       length,           -length};
  if (all.size() > 1) all.all_reduce(at::from_blob(words.data(), {words.size()}, at::kLong), ReduceOp::Max);
  const auto [urgency, values, last_step, minus_first_step, longest, minus_shortest] = words;
  if (last_step != -minus_first_step || longest != -minus_shortest) {
    throw InputError("the data has more batches on some ranks than on others; use a DataLoader, or join()");
  }

  News news;
  if (urgency > 0) {
    news.request = {urgency == 2 ? Outcome::Stopped : Outcome::Suspended,
                    reason_of_first(all, urgency_of(own) == urgency ? own->reason : "")};
  }
  if (values > 0) news.measured = values_of_rank0(all, measured);
  return news;
}

}  // namespace muster::detail
