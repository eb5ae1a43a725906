#pragma once

#include "common/rates.h"
#include "cpu/dispatch.h"

namespace fk::cpu {

FK_INLINE int64_t element_bytes(DType dtype) {
  return visit_column({nullptr, dtype, 0}, [](const auto* data) { return sizeof(*data); });
}

// What the forward pass can keep of each row, which leaves the backward pass only a look-up and
// a product. No data: nothing is kept.
struct KeptRows {
  void* slots;
  DType slot_dtype;  // U8, I16 or I32
  void* slopes;      // the sigmoid's, times the weight: double for double logits, else float
};

FK_DECLARE_PER_ISA(void rates(const RatesParams& params, KeptRows kept, const Threads& threads))

// The gradient is multiplied by `scale`.
FK_DECLARE_PER_ISA(void rates_backward(const RatesParams& params, KeptRows kept, double scale,
                                       const Threads& threads))

// The values are those of fairkernels/ops/rates_reference.py, which defines the penalties.
enum class Criterion : int32_t { EqualizedOdds, EqualOpportunity, DemographicParity };
enum class Form : int32_t { Absolute, Squared, Range };

// The tables have shape (groups, classes, 3), and the penalty is the mean over the classes.
struct PenaltyParams {
  int64_t groups, classes;
  double* sums;
  const double *counts, *rows;
  Criterion criterion;
  Form form;
  double damping;
  RateColumn negatives;  // kUnlabelled when labels are coded -1 and 1
};

// Returns the penalty, and replaces each sum with the penalty's derivative by it.
double rate_penalty(const PenaltyParams& params);

}  // namespace fk::cpu
