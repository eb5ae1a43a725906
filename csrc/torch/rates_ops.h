// The rates ops' checks and allocation. Each back end supplies the function that runs its kernel.
#pragma once

#include "common/rates.h"
#include "torch/checks.h"

namespace fk::glue {

using RunRates = void (*)(const RatesParams& params, const Tensor& logits);

inline DType check_id_dtype(const Tensor& tensor, const char* name) {
  return check_dtype(
      tensor, name,
      {DType::I64, DType::I32, DType::I16, DType::I8, DType::U8, DType::U16, DType::U32, DType::U64,
       DType::Bool, DType::F16, DType::BF16, DType::F32, DType::F64});
}

inline ColumnView row_values(const Tensor& tensor, const char* name, const Tensor& logits,
                             DType (*check)(const Tensor&, const char*)) {
  check_device(tensor, name, logits);
  check_shape(tensor, name, {logits.size(0)});
  return {tensor.const_data_ptr(), check(tensor, name), tensor.stride(0)};
}

inline int32_t check_num_groups(int64_t num_groups, const char* name = "num_groups") {
  if (num_groups < 1 || num_groups > kMaxRateGroups) {
    reject(name, "1 to " + std::to_string(kMaxRateGroups), std::to_string(num_groups));
  }
  return int32_t(num_groups);
}

inline double check_temperature(double temperature) {
  if (!(temperature >= 1e-30 && temperature <= 1e30)) {
    reject("temperature", "a positive number from 1e-30 to 1e30", std::to_string(temperature));
  }
  return temperature;
}

// Everything but the labels and the groups.
inline RatesParams describe_logits(const Tensor& logits, int64_t num_groups,
                                   const std::optional<Tensor>& weights, double temperature) {
  check_shape(logits, "logits", {kAnySize});
  RatesParams p{};
  p.rows = logits.size(0);
  p.num_groups = check_num_groups(num_groups);
  p.logits = {logits.const_data_ptr(), check_real(logits, "logits"), logits.stride(0)};
  if (weights) p.weights = row_values(*weights, "weights", logits, check_real);
  p.inverse_temperature = 1 / check_temperature(temperature);
  return p;
}

inline RatesParams describe_rows(const Tensor& logits, const std::optional<Tensor>& labels,
                                 const Tensor& groups, int64_t num_groups,
                                 const std::optional<Tensor>& weights, double temperature) {
  RatesParams p = describe_logits(logits, num_groups, weights, temperature);
  if (labels) p.labels = row_values(*labels, "labels", logits, check_id_dtype);
  p.groups = row_values(groups, "groups", logits, check_id_dtype);
  return p;
}

// The number of groups in a (G, 3) float64 table, which is made contiguous.
inline int64_t check_table(Tensor& table, const char* name, const Tensor& logits) {
  check_device(table, name, logits);
  check_dtype(table, name, {DType::F64});
  check_shape(table, name, {kAnySize, kRateColumns});
  contiguous_data(table);
  return table.size(0);
}

template <RunRates Run>
std::tuple<Tensor, Tensor, Tensor> soft_rates(Tensor logits, std::optional<Tensor> labels,
                                              Tensor groups, int64_t num_groups,
                                              std::optional<Tensor> weights, double temperature,
                                              bool hard) {
  RatesParams p = describe_rows(logits, labels, groups, num_groups, weights, temperature);
  p.hard = hard;
  Tensor sums = allocate(logits, {num_groups, kRateColumns}, DType::F64);
  Tensor counts = allocate(logits, {num_groups, kRateColumns}, DType::F64);
  Tensor invalid = allocate(logits, {}, DType::I64);
  p.sums = static_cast<double*>(sums.mutable_data_ptr());
  p.counts = static_cast<double*>(counts.mutable_data_ptr());
  p.invalid = static_cast<int64_t*>(invalid.mutable_data_ptr());
  Run(p, logits);
  return {sums, counts, invalid};
}

template <RunRates Run>
Tensor soft_rates_backward(Tensor grad_sums, Tensor logits, std::optional<Tensor> labels,
                           Tensor groups, std::optional<Tensor> weights, double temperature) {
  const int64_t num_groups = check_table(grad_sums, "grad_sums", logits);
  RatesParams p = describe_rows(logits, labels, groups, num_groups, weights, temperature);
  Tensor grad_logits = allocate(logits, {p.rows}, p.logits.dtype);
  p.grad_sums = static_cast<const double*>(grad_sums.const_data_ptr());
  p.grad_logits = grad_logits.mutable_data_ptr();
  if (p.rows > 0) Run(p, logits);
  return grad_logits;
}

}  // namespace fk::glue
