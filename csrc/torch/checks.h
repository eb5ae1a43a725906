// Argument checks and allocation, shared by every op and both back ends.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>

#include <initializer_list>
#include <optional>
#include <stdexcept>
#include <string>

#include "common/scalars.h"

namespace fk::glue {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

// Python sees this as a ValueError.
[[noreturn]] inline void reject(const char* name, const std::string& expected,
                                const std::string& got) {
  throw std::invalid_argument(std::string(name) + ": expected " + expected + ", got " + got);
}

struct DTypeEntry {
  ScalarType torch;
  const char* name;
};

// In the order of DType.
inline constexpr DTypeEntry kDTypes[] = {
    {ScalarType::Half, "float16"},  {ScalarType::BFloat16, "bfloat16"},
    {ScalarType::Float, "float32"}, {ScalarType::Double, "float64"},
    {ScalarType::Bool, "bool"},     {ScalarType::Byte, "uint8"},
    {ScalarType::Char, "int8"},     {ScalarType::Short, "int16"},
    {ScalarType::Int, "int32"},     {ScalarType::Long, "int64"},
    {ScalarType::UInt16, "uint16"}, {ScalarType::UInt32, "uint32"},
    {ScalarType::UInt64, "uint64"}};

inline DType check_dtype(const Tensor& tensor, const char* name,
                         std::initializer_list<DType> allowed) {
  const ScalarType actual = tensor.scalar_type();
  for (DType dtype : allowed) {
    if (kDTypes[int(dtype)].torch == actual) return dtype;
  }
  std::string expected, got = torch::headeronly::toString(actual);
  for (DType dtype : allowed) {
    expected += (expected.empty() ? "dtype " : " or ") + std::string(kDTypes[int(dtype)].name);
  }
  for (const DTypeEntry& entry : kDTypes) {
    if (entry.torch == actual) got = entry.name;
  }
  reject(name, expected, got);
}

inline DType check_real(const Tensor& tensor, const char* name) {
  return check_dtype(tensor, name, {DType::F16, DType::BF16, DType::F32, DType::F64});
}

inline constexpr int64_t kAnySize = -1;

template <class Sizes>
std::string shape_text(const Sizes& sizes) {
  std::string text;
  for (int64_t size : sizes) {
    text += (text.empty() ? "" : ", ") + (size == kAnySize ? "any" : std::to_string(size));
  }
  return "(" + text + (sizes.size() == 1 ? ",)" : ")");
}

inline void check_shape(const Tensor& tensor, const char* name,
                        std::initializer_list<int64_t> expected) {
  const auto sizes = tensor.sizes();
  bool matches = sizes.size() == expected.size();
  for (size_t i = 0; matches && i < sizes.size(); ++i) {
    matches = expected.begin()[i] == kAnySize || expected.begin()[i] == sizes[i];
  }
  if (!matches) reject(name, "shape " + shape_text(expected), shape_text(sizes));
}

inline std::string device_text(const Tensor& tensor) {
  if (tensor.is_cuda()) return "cuda:" + std::to_string(tensor.get_device_index());
  return tensor.is_cpu() ? "cpu" : "another device";
}

inline void check_device(const Tensor& tensor, const char* name, const Tensor& first) {
  const bool same = first.is_cpu() ? tensor.is_cpu()
                                   : first.is_cuda() && tensor.is_cuda() &&
                                         tensor.get_device_index() == first.get_device_index();
  if (!same) {
    reject(name, "the first argument's device, " + device_text(first), device_text(tensor));
  }
}

// A contiguous tensor on the device of `like`. This skips the dispatcher, which new_empty does not.
inline Tensor allocate(const Tensor& like, std::initializer_list<int64_t> sizes, DType dtype) {
  int64_t strides[8], stride = 1;
  for (int i = int(sizes.size()) - 1; i >= 0; --i) {
    strides[i] = stride;
    stride *= sizes.begin()[i] > 0 ? sizes.begin()[i] : 1;
  }
  int32_t device_type, device_index;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(like.get(), &device_type));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_index(like.get(), &device_index));
  const auto code =
      torch::stable::detail::to<int32_t>(torch::stable::detail::from(kDTypes[int(dtype)].torch));
  AtenTensorHandle handle;
  TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(sizes.size(), sizes.begin(), strides, code,
                                                  device_type, device_index, &handle));
  return Tensor(handle);
}

// The tensor's data in contiguous order. Where that takes a copy, `tensor` becomes the copy.
inline const void* contiguous_data(Tensor& tensor) {
  if (!tensor.is_contiguous()) tensor = torch::stable::contiguous(tensor);
  return tensor.const_data_ptr();
}

inline MatrixView matrix_view(const Tensor& tensor, DType dtype) {
  return {tensor.const_data_ptr(), dtype, tensor.stride(0), tensor.stride(1)};
}

}  // namespace fk::glue
