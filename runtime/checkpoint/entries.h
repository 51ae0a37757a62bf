#pragma once

#include <string>
#include <string_view>

#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>
#include <muster/error.h>
#include <muster/state_dict.h>

// Making and checking the entries of a StateDict. The checks throw InputError.
namespace muster::checkpoint {

/// Whether two tensors have the same type and shape, or are both undefined.
inline bool same_form(const at::Tensor& a, const at::Tensor& b) {
  if (!a.defined() || !b.defined()) return a.defined() == b.defined();
  return a.scalar_type() == b.scalar_type() && a.sizes() == b.sizes();
}

/// For example "Float [32, 1, 3, 3]".
inline std::string describe(const at::Tensor& tensor) {
  return tensor.defined() ? c10::str(tensor.scalar_type(), " ", tensor.sizes()) : "no tensor";
}

/// The entry `name`, which must have the type and shape of `like`.
inline at::Tensor tensor_in(const StateDict& state, const std::string& name, const at::Tensor& like) {
  const auto found = state.find(name);
  if (found == state.end()) throw InputError("'" + name + "' was not saved");
  if (!same_form(found->second, like)) {
    throw InputError("'" + name + "' was saved as " + describe(found->second) + " but is now " +
                     describe(like));
  }
  return found->second;
}

template <typename T>
at::Tensor number(T value) {
  return at::scalar_tensor(value, c10::CppTypeToScalarType<T>::value);
}

template <typename T>
T number_in(const StateDict& state, const std::string& name) {
  return tensor_in(state, name, number(T{})).template item<T>();
}

/// More steps, batches or events than any run has, and few enough to compute with.
inline constexpr std::int64_t kMostCounted = std::int64_t{1} << 40;

/// A whole number from 0 to `most`.
inline std::int64_t count_in(const StateDict& state, const std::string& name,
                             std::int64_t most = kMostCounted) {
  const auto count = number_in<std::int64_t>(state, name);
  if (count >= 0 && count <= most) return count;
  throw InputError(c10::str("'", name, "' is ", count, ", but must be from 0 to ", most));
}

inline at::Tensor text(std::string_view value) {
  at::Tensor bytes = at::empty({std::ssize(value)}, at::kByte);
  value.copy(static_cast<char*>(bytes.data_ptr()), value.size());
  return bytes;
}

inline std::string text_in(const StateDict& state, const std::string& name) {
  const auto found = state.find(name);
  const std::int64_t length = found == state.end() ? 0 : found->second.numel();
  const at::Tensor bytes = tensor_in(state, name, at::empty({length}, at::kByte));
  return {static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes()};
}

/// The entries whose names start with `prefix`, without it.
inline StateDict entries_under(const StateDict& state, const std::string& prefix) {
  StateDict entries;
  for (auto entry = state.lower_bound(prefix); entry != state.end() && entry->first.starts_with(prefix);
       ++entry) {
    entries[entry->first.substr(prefix.size())] = entry->second;
  }
  return entries;
}

}  // namespace muster::checkpoint
