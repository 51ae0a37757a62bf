#include "formats/safetensors.h"

#include <algorithm>
#include <utility>
#include <vector>

#include <ATen/ATen.h>
#include <muster/safetensors.h>

#include "cluster/vital_signs.h"
#include "formats/files.h"
#include "formats/malformed.h"
#include "runtime/checkpoint/tensor_bytes.h"

namespace muster {
namespace {

struct ElementType {
  at::ScalarType type;
  std::string_view name;
};

constexpr ElementType kElementTypes[] = {{at::kBool, "BOOL"},
                                         {at::kByte, "U8"},
                                         {at::kChar, "I8"},
                                         {at::kUInt16, "U16"},
                                         {at::kShort, "I16"},
                                         {at::kUInt32, "U32"},
                                         {at::kInt, "I32"},
                                         {at::kUInt64, "U64"},
                                         {at::kLong, "I64"},
                                         {at::kHalf, "F16"},
                                         {at::kBFloat16, "BF16"},
                                         {at::kFloat, "F32"},
                                         {at::kDouble, "F64"},
                                         {at::kComplexFloat, "C64"},
                                         {at::kFloat8_e5m2, "F8_E5M2"},
                                         {at::kFloat8_e4m3fn, "F8_E4M3"}};

std::string_view dtype_of(const std::string& name, const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != at::kStrided)
    throw InputError("'" + name + "' is not a dense tensor");
  const auto* element = std::ranges::find(kElementTypes, tensor.scalar_type(), &ElementType::type);
  if (element != std::end(kElementTypes)) return element->name;
  throw InputError(c10::str("'", name, "' has the type ", tensor.scalar_type(), ", which safetensors lacks"));
}

std::vector<formats::TensorView> views_of(const StateDict& tensors, std::vector<at::Tensor>& packed) {
  std::vector<formats::TensorView> views;
  for (const auto& [name, tensor] : tensors) {
    const std::string_view dtype = dtype_of(name, tensor);
    const at::Tensor& own =
        packed.emplace_back(tensor.detach().cpu().resolve_conj().resolve_neg().contiguous());
    views.push_back({.name = name,
                     .dtype = std::string(dtype),
                     .shape = own.sizes().vec(),
                     .data = {static_cast<const char*>(own.const_data_ptr()), own.nbytes()}});
  }
  return views;
}

}  // namespace

void checkpoint::check_storable(const std::string& name, const at::Tensor& tensor) { dtype_of(name, tensor); }

formats::FileContents checkpoint::lay_out(const StateDict& tensors, std::vector<at::Tensor>& packed) {
  return formats::lay_out_safetensors(views_of(tensors, packed));
}

std::string checkpoint::to_bytes(const StateDict& tensors) {
  std::vector<at::Tensor> packed;
  return formats::encode_safetensors(views_of(tensors, packed));
}

StateDict checkpoint::from_bytes(std::string_view bytes) {
  StateDict tensors;
  for (const formats::TensorView& view : formats::decode_safetensors(bytes)) {
    const auto* element = std::ranges::find(kElementTypes, view.dtype, &ElementType::name);
    if (element == std::end(kElementTypes)) throw formats::Malformed("LibTorch has no type " + view.dtype);
    const at::Tensor& tensor = tensors[view.name] = at::empty(view.shape, element->type);
    std::ranges::copy(view.data, static_cast<char*>(tensor.data_ptr()));
  }
  return tensors;
}

void save_safetensors(const std::filesystem::path& path, const StateDict& tensors) {
  const cluster::InPhase saving(cluster::Phase::Saving);
  formats::replace_file(path, checkpoint::to_bytes(tensors));
}

StateDict load_safetensors(const std::filesystem::path& path) {
  const cluster::InPhase reading(cluster::Phase::Busy);
  if (!std::filesystem::is_regular_file(path)) throw InputError("there is no file " + path.string());
  try {
    return checkpoint::from_bytes(formats::read_safetensors_file(path));
  } catch (const formats::Malformed& error) {
    throw InputError(path.string() + " is not a whole safetensors file: " + error.what());
  }
}

}  // namespace muster
