// Schemas of the rates ops, and their CPU kernels.
#include "cpu/rates.h"

#include <sys/mman.h>

#include <memory>

#include "torch/rates_ops.h"
#include "torch/threads.h"

namespace fk::glue {
namespace {

// Faulting in a large new tensor 4 KB at a time takes longer than computing its values.
void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 2 << 20;
  const uintptr_t first = (uintptr_t(data) + kPage - 1) & ~(kPage - 1);
  const uintptr_t last = (uintptr_t(data) + bytes) & ~(kPage - 1);
  if (last >= first + 2 * kPage)
    madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

void tally(const RatesParams& p, cpu::KeptRows kept) {
  for (double* table : {p.sums, p.counts}) prefer_huge_pages(table, p.slots() * sizeof(double));
  FK_DISPATCH(rates)(p, kept, torch_threads());
}

void differentiate(const RatesParams& p, cpu::KeptRows kept, double scale) {
  prefer_huge_pages(p.grad_logits, p.rows * cpu::element_bytes(p.logits.dtype));
  FK_DISPATCH(rates_backward)(p, kept, scale, torch_threads());
}

void forward_on_cpu(const RatesParams& p, const Tensor&) { tally(p, {}); }
void backward_on_cpu(const RatesParams& p, const Tensor&) { differentiate(p, {}, 1); }

// The private ops below serve eager code on the CPU. At training sizes a call costs more than its
// arithmetic, so each does in one call what would take several.

enum Reading : int64_t { kAsGiven, kMinusOneIsNegative, kInvalid };

DType arithmetic_of(DType logits) { return logits == DType::F64 ? DType::F64 : DType::F32; }

void* fresh_data(const Tensor& tensor, DType dtype) {
  prefer_huge_pages(tensor.mutable_data_ptr(), tensor.numel() * cpu::element_bytes(dtype));
  return tensor.mutable_data_ptr();
}

struct Checked {
  Reading reading;
  std::optional<Tensor> slots, row_slopes;
};

Checked checked_tally(RatesParams p, const Tensor& logits, bool has_unlabelled, bool keep_rows) {
  Checked result{kAsGiven, {}, {}};
  cpu::KeptRows kept{};
  if (keep_rows) {
    const DType narrowest = p.slots() <= UINT8_MAX   ? DType::U8
                            : p.slots() <= INT16_MAX ? DType::I16
                                                     : DType::I32;
    const DType real = arithmetic_of(p.logits.dtype);
    result.slots = allocate(logits, {p.rows}, narrowest);
    result.row_slopes = allocate(logits, {p.rows}, real);
    kept = {fresh_data(*result.slots, narrowest), narrowest, fresh_data(*result.row_slopes, real)};
  }
  int64_t invalid;
  p.invalid = &invalid;
  tally(p, kept);
  const auto has = [&](RateColumn column) {
    for (int32_t slot = column; slot < p.slots(); slot += kRateColumns) {
      if (p.counts[slot] > 0) return true;
    }
    return false;
  };
  if (invalid) {
    result.reading = kInvalid;
  } else if (!has_unlabelled && has(kUnlabelled)) {
    result.reading = has(kNegatives) ? kInvalid : kMinusOneIsNegative;
  }
  return result;
}

double* doubles(const Tensor& table) { return static_cast<double*>(table.mutable_data_ptr()); }

// Two results, the Reading, and if asked for, each row's slot and slope.
using Outputs = std::tuple<Tensor, Tensor, int64_t, std::optional<Tensor>, std::optional<Tensor>>;

// The results are the sums and the counts.
Outputs eager_rates(Tensor logits, std::optional<Tensor> labels, Tensor groups, int64_t num_groups,
                    std::optional<Tensor> weights, double temperature, bool has_unlabelled,
                    bool keep_rows, bool hard) {
  RatesParams p = describe_rows(logits, labels, groups, num_groups, weights, temperature);
  Tensor sums = allocate(logits, {num_groups, kRateColumns}, DType::F64);
  Tensor counts = allocate(logits, {num_groups, kRateColumns}, DType::F64);
  p.hard = hard;
  p.sums = doubles(sums);
  p.counts = doubles(counts);
  const Checked checked = checked_tally(p, logits, has_unlabelled, keep_rows && !hard);
  return {sums, counts, checked.reading, checked.slots, checked.row_slopes};
}

// The results are the penalty and its slopes by the sums.
Outputs eager_penalty(Tensor logits, std::optional<Tensor> labels, Tensor groups,
                      int64_t num_groups, std::optional<Tensor> weights, double temperature,
                      bool has_unlabelled, bool keep_rows, int64_t classes, int64_t criterion,
                      int64_t form, double damping) {
  RatesParams p = describe_rows(logits, labels, groups, num_groups, weights, temperature);
  if (classes < 1 || num_groups % classes) {
    reject("classes", "a divisor of num_groups", std::to_string(classes));
  }
  const bool count_rows = weights && damping > 0;
  const std::unique_ptr<double[]> counts(new double[(1 + count_rows) * int64_t{p.slots()}]);
  double* const rows = &counts[count_rows ? p.slots() : 0];
  Tensor slopes = allocate(logits, {num_groups, kRateColumns}, DType::F64);
  p.sums = doubles(slopes);
  if (count_rows) {
    // A row of weight 0 is padding, and earns its rate no trust.
    const std::unique_ptr<float[]> present(new float[p.rows]);
    for (int64_t row = 0; row < p.rows; ++row) {
      present[row] = load_real<double>(p.weights.data, p.weights.dtype, row * p.weights.stride) > 0;
    }
    RatesParams unweighted = p;
    unweighted.weights = {present.get(), DType::F32, 1};
    unweighted.hard = true;
    unweighted.counts = rows;
    checked_tally(unweighted, logits, true, false);
  }
  p.counts = counts.get();
  const Checked checked = checked_tally(p, logits, has_unlabelled, keep_rows);

  const double value = cpu::rate_penalty(
      {.groups = num_groups / classes,
       .classes = classes,
       .sums = p.sums,
       .counts = p.counts,
       .rows = rows,
       .criterion = cpu::Criterion(criterion),
       .form = cpu::Form(form),
       .damping = damping,
       .negatives = checked.reading == kMinusOneIsNegative ? kUnlabelled : kNegatives});
  const bool wide = p.logits.dtype == DType::F64;
  Tensor penalty = allocate(logits, {}, wide ? DType::F64 : DType::F32);
  if (wide) {
    *doubles(penalty) = value;
  } else {
    *static_cast<float*>(penalty.mutable_data_ptr()) = float(value);
  }
  return {penalty, slopes, checked.reading, checked.slots, checked.row_slopes};
}

// `grad` is that of the penalty, or without `slopes` that of the sums.
Tensor eager_backward(Tensor grad, std::optional<Tensor> slopes, Tensor slots, Tensor row_slopes,
                      Tensor logits, double temperature) {
  double scale = 1;
  if (slopes) {
    check_shape(grad, "grad", {});
    scale = load_real<double>(grad.const_data_ptr(), check_real(grad, "grad"), 0);
  }
  Tensor& table = slopes ? *slopes : grad;
  RatesParams p = describe_logits(logits, check_table(table, "grad", logits), {}, temperature);
  check_shape(slots, "slots", {p.rows});
  check_shape(row_slopes, "row_slopes", {p.rows});
  check_dtype(row_slopes, "row_slopes", {arithmetic_of(p.logits.dtype)});
  const cpu::KeptRows kept{const_cast<void*>(contiguous_data(slots)),
                           check_dtype(slots, "slots", {DType::U8, DType::I16, DType::I32}),
                           const_cast<void*>(contiguous_data(row_slopes))};
  Tensor grad_logits = allocate(logits, {p.rows}, p.logits.dtype);
  p.grad_sums = static_cast<const double*>(table.const_data_ptr());
  p.grad_logits = grad_logits.mutable_data_ptr();
  differentiate(p, kept, scale);
  return grad_logits;
}

}  // namespace

#define FK_EAGER_ROWS                                                               \
  "Tensor logits, Tensor? labels, Tensor groups, int num_groups, Tensor? weights, " \
  "float temperature, bool has_unlabelled, bool keep_rows"

STABLE_TORCH_LIBRARY_FRAGMENT(fairkernels, m) {
  m.def(
      "soft_rates(Tensor logits, Tensor? labels, Tensor groups, int num_groups, "
      "Tensor? weights=None, float temperature=1.0, bool hard=False) -> (Tensor, Tensor, Tensor)");
  m.def(
      "soft_rates_backward(Tensor grad_sums, Tensor logits, Tensor? labels, Tensor groups, "
      "Tensor? weights=None, float temperature=1.0) -> Tensor");
  m.def("_eager_rates(" FK_EAGER_ROWS ", bool hard) -> (Tensor, Tensor, int, Tensor?, Tensor?)");
  m.def("_eager_penalty(" FK_EAGER_ROWS
        ", int classes, int criterion, int form, float damping) -> (Tensor, Tensor, int, Tensor?, "
        "Tensor?)");
  m.def(
      "_eager_backward(Tensor grad, Tensor? slopes, Tensor slots, Tensor row_slopes, Tensor "
      "logits, "
      "float temperature) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(fairkernels, CPU, m) {
  m.impl("soft_rates", TORCH_BOX(&soft_rates<forward_on_cpu>));
  m.impl("soft_rates_backward", TORCH_BOX(&soft_rates_backward<backward_on_cpu>));
  m.impl("_eager_rates", TORCH_BOX(&eager_rates));
  m.impl("_eager_penalty", TORCH_BOX(&eager_penalty));
  m.impl("_eager_backward", TORCH_BOX(&eager_backward));
}

}  // namespace fk::glue
