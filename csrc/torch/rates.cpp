// Schemas of the rates ops, and their CPU kernels.
#include "cpu/rates.h"

#include <memory>

#include "torch/rates_ops.h"
#include "torch/threads.h"

namespace fk::glue {
namespace {

void forward_on_cpu(const RatesParams& p, const Tensor&) {
  FK_DISPATCH(rates)(p, {}, torch_threads());
}

void backward_on_cpu(const RatesParams& p, const Tensor&) {
  FK_DISPATCH(rates_backward)(p, {}, 1.0, torch_threads());
}

// Sums and counts that never leave the op.
struct Tally {
  std::unique_ptr<double[]> memory;
  double *sums, *counts;
  int64_t invalid;

  Tally(RatesParams p, cpu::KeptSlots kept) : memory(new double[2 * p.slots()]) {
    p.sums = sums = memory.get();
    p.counts = counts = sums + p.slots();
    p.invalid = &invalid;
    FK_DISPATCH(rates)(p, kept, torch_threads());
  }

  bool has(RateColumn column, int32_t slots) const {
    for (int32_t slot = column; slot < slots; slot += kRateColumns) {
      if (counts[slot] > 0) return true;
    }
    return false;
  }
};

// A whole penalty in one call, since at training sizes the calls cost more than the arithmetic.
// Returns the penalty (NaN if a row is invalid), its slopes by the sums, and each row's slot.
std::tuple<Tensor, Tensor, Tensor> fused_penalty(Tensor logits, std::optional<Tensor> labels,
                                                 Tensor groups, int64_t num_groups,
                                                 std::optional<Tensor> weights, double temperature,
                                                 int64_t classes, int64_t criterion, int64_t form,
                                                 double damping, bool has_unlabelled) {
  RatesParams p = describe_rows(logits, labels, groups, num_groups, weights, temperature);
  if (classes < 1 || num_groups % classes) {
    reject("classes", "a divisor of num_groups", std::to_string(classes));
  }
  const DType slot_dtype = p.slots() <= UINT8_MAX   ? DType::U8
                           : p.slots() <= INT16_MAX ? DType::I16
                                                    : DType::I32;
  Tensor slots = allocate(logits, {p.rows}, slot_dtype);
  const Tally tally(p, {slots.mutable_data_ptr(), slot_dtype});

  std::optional<Tally> unweighted;
  if (weights && damping > 0) {
    p.weights = {};
    p.hard = true;
    unweighted.emplace(p, cpu::KeptSlots{});
  }
  const bool minus_one_is_a_class = !has_unlabelled && tally.has(kUnlabelled, p.slots());
  const cpu::PenaltyParams last_step{.groups = num_groups / classes,
                                     .classes = classes,
                                     .sums = tally.sums,
                                     .counts = tally.counts,
                                     .rows = unweighted ? unweighted->counts : tally.counts,
                                     .criterion = cpu::Criterion(criterion),
                                     .form = cpu::Form(form),
                                     .damping = damping,
                                     .negatives = minus_one_is_a_class ? kUnlabelled : kNegatives};
  Tensor slopes = allocate(logits, {num_groups, kRateColumns}, DType::F64);
  double value = cpu::rate_penalty(last_step, static_cast<double*>(slopes.mutable_data_ptr()));
  if (tally.invalid || (minus_one_is_a_class && tally.has(kNegatives, p.slots()))) value = NAN;

  const bool wide = p.logits.dtype == DType::F64;
  Tensor penalty = allocate(logits, {}, wide ? DType::F64 : DType::F32);
  if (wide) {
    *static_cast<double*>(penalty.mutable_data_ptr()) = value;
  } else {
    *static_cast<float*>(penalty.mutable_data_ptr()) = float(value);
  }
  return {penalty, slopes, slots};
}

Tensor fused_penalty_backward(Tensor grad, Tensor slopes, Tensor slots, Tensor logits,
                              std::optional<Tensor> weights, double temperature) {
  RatesParams p =
      describe_logits(logits, check_table(slopes, "slopes", logits), weights, temperature);
  check_shape(grad, "grad", {});
  const double scale = load_real<double>(grad.const_data_ptr(), check_real(grad, "grad"), 0);
  contiguous_data(slots);
  const ColumnView kept = row_values(slots, "slots", logits, check_id_dtype);
  Tensor grad_logits = allocate(logits, {p.rows}, p.logits.dtype);
  p.grad_sums = static_cast<const double*>(slopes.const_data_ptr());
  p.grad_logits = grad_logits.mutable_data_ptr();
  FK_DISPATCH(rates_backward)(p, {const_cast<void*>(kept.data), kept.dtype}, scale,
                              torch_threads());
  return grad_logits;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(fairkernels, m) {
  m.def(
      "soft_rates(Tensor logits, Tensor? labels, Tensor groups, int num_groups, "
      "Tensor? weights=None, float temperature=1.0, bool hard=False) -> (Tensor, Tensor, Tensor)");
  m.def(
      "soft_rates_backward(Tensor grad_sums, Tensor logits, Tensor? labels, Tensor groups, "
      "Tensor? weights=None, float temperature=1.0) -> Tensor");
  m.def(
      "_fused_penalty(Tensor logits, Tensor? labels, Tensor groups, int num_groups, "
      "Tensor? weights, float temperature, int classes, int criterion, int form, float damping, "
      "bool has_unlabelled) -> (Tensor, Tensor, Tensor)");
  m.def(
      "_fused_penalty_backward(Tensor grad, Tensor slopes, Tensor slots, Tensor logits, "
      "Tensor? weights, float temperature) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(fairkernels, CPU, m) {
  m.impl("soft_rates", TORCH_BOX(&soft_rates<forward_on_cpu>));
  m.impl("soft_rates_backward", TORCH_BOX(&soft_rates_backward<backward_on_cpu>));
  m.impl("_fused_penalty", TORCH_BOX(&fused_penalty));
  m.impl("_fused_penalty_backward", TORCH_BOX(&fused_penalty_backward));
}

}  // namespace fk::glue
