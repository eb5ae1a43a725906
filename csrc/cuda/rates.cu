// Sums and counts per group and label, and their gradient.
#include "cuda/rates.h"
#include "cuda/rates_rows.cuh"
#include "cuda/rates_table.cuh"

namespace fk::cuda {

constexpr int kBlocksPerMultiprocessor = 3;

template <class Sink>
FK_KERNEL(kThreads, kBlocksPerMultiprocessor)
sum_rates(const PassParams params) {
  const RatesParams& p = params.p;
  const Sink table(params);
  const bool in_parts = params.pass == Pass::kHighParts || params.pass == Pass::kLowParts;
  unsigned long long invalid = 0;
  const int64_t stride = int64_t{block_count()} * kBlockRows;
  FK_KEEP_LOOP
  for (int64_t first = grid_thread() * kRowsAtOnce; first < p.rows; first += stride) {
    const Rows rows(p, first);
    const Four<double> decisions = rows.map_logits(p, [&](auto logit) {
      using T = decltype(logit);
      return p.hard ? hard_decision(logit) : sigmoid(logit * T(p.inverse_temperature));
    });
    FK_UNROLL
    for (int i = 0; i < kRowsAtOnce; ++i) {
      if (i >= rows.count) break;
      const int slot = rows.slots.at[i];
      if (slot == p.slots()) {
        ++invalid;
        continue;
      }
      double count = rows.weights.at[i], sum = decisions.at[i] * count;
      if (in_parts) {
        sum = part_of(params, sum, params.largest.sums[slot]);
        count = part_of(params, count, params.largest.counts[slot]);
      }
      table.add(slot, sum, count);
    }
  }
  table.finish();
  if (invalid > 0 && (params.pass == Pass::kPlain || params.pass == Pass::kLargest)) {
    atomic_add(reinterpret_cast<unsigned long long*>(p.invalid), invalid);
  }
}

FK_KERNEL(kThreads, 1) add_low_parts(const PassParams params) {
  const int64_t slot = grid_thread();
  if (slot >= params.p.slots()) return;
  params.p.sums[slot] += params.result.sums[slot];
  params.p.counts[slot] += params.result.counts[slot];
}

FK_DEVICE uint16_t nearest_bfloat16(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value);
  return value != value ? 0x7fc0 : uint16_t((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

template <class Convert>
FK_DEVICE void store_rows(void* data, int64_t first, int count, const Four<double>& values,
                          Convert convert) {
  using Element = decltype(convert(0.0));
  const Four<Element> elements = {convert(values.at[0]), convert(values.at[1]),
                                  convert(values.at[2]), convert(values.at[3])};
  Element* to = static_cast<Element*>(data) + first;
  if (count == kRowsAtOnce) {
    *reinterpret_cast<Four<Element>*>(to) = elements;
    return;
  }
  FK_UNROLL
  for (int i = 0; i < kRowsAtOnce - 1; ++i) {
    if (i < count) to[i] = elements.at[i];
  }
}

FK_KERNEL(kThreads, kBlocksPerMultiprocessor) spread_gradient(const RatesParams p) {
  const int64_t first = grid_thread() * kRowsAtOnce;
  if (first >= p.rows) return;
  const Rows rows(p, first);
  Four<double> gradients = rows.map_logits(
      p, [&](auto logit) { return sigmoid_slope(logit * decltype(logit)(p.inverse_temperature)); });
  FK_UNROLL
  for (int i = 0; i < kRowsAtOnce; ++i) {
    const int slot = rows.slots.at[i];
    const double slope = gradients.at[i] * p.inverse_temperature * rows.weights.at[i];
    gradients.at[i] = slot < p.slots() ? p.grad_sums[slot] * slope : 0;
  }
  const auto store = [&](auto convert) {
    store_rows(p.grad_logits, first, rows.count, gradients, convert);
  };
  const DType dtype = p.logits.dtype;
  if (dtype == DType::F64) store([](double x) { return x; });
  if (dtype == DType::F32) store([](double x) { return float(x); });
  if (dtype == DType::F16) store([](double x) { return uint16_t(pack_halves(float(x), 0)); });
  if (dtype == DType::BF16) store([](double x) { return nearest_bfloat16(float(x)); });
}

namespace {

constexpr int64_t kMaxTableBytes = 48 * 1024;
constexpr int64_t kBytesForCopies = 32 * 1024;

// One resident set of blocks, or more if a block's 32-bit counts could otherwise overflow.
int64_t row_blocks(const RatesParams& p) {
  const int64_t resident = kBlocksPerMultiprocessor * multiprocessor_count();
  return smaller(pieces(p.rows, kBlockRows), larger(resident, (p.rows >> 31) + 1));
}

PassParams run_pass(const RatesParams& p, Pass pass, Table result, Table largest, void* stream) {
  PassParams params = {p, pass, result, largest, 1, 1};
  while (params.row_bound < p.rows) params.row_bound *= 2;
  const int64_t bytes = BlockTable::bytes_per_copy(p);
  while (params.copies < kWarpLanes && 2 * params.copies * bytes <= kBytesForCopies) {
    params.copies *= 2;
  }
  if (bytes <= kMaxTableBytes) {
    launch(sum_rates<BlockTable>, row_blocks(p), kThreads, params.copies * bytes, stream, params);
  } else {
    launch(sum_rates<GlobalTable>, row_blocks(p), kThreads, 0, stream, params);
  }
  return params;
}

}  // namespace

void rates(const RatesParams& p, double* scratch, void* stream) {
  const int64_t slots = p.slots();
  const Table result = {p.sums, p.counts};
  fill_zeros(p.sums, slots * sizeof(double), stream);
  fill_zeros(p.counts, slots * sizeof(double), stream);
  fill_zeros(p.invalid, sizeof(int64_t), stream);
  if (!scratch) {
    run_pass(p, Pass::kPlain, result, {}, stream);
    return;
  }
  fill_zeros(scratch, repeatable_scratch_size(p) * sizeof(double), stream);
  const Table largest = {scratch, scratch + slots};
  const Table low_parts = {scratch + 2 * slots, scratch + 3 * slots};
  run_pass(p, Pass::kLargest, largest, {}, stream);
  run_pass(p, Pass::kHighParts, result, largest, stream);
  const PassParams last = run_pass(p, Pass::kLowParts, low_parts, largest, stream);
  launch(add_low_parts, pieces(slots, kThreads), kThreads, 0, stream, last);
}

void rates_backward(const RatesParams& p, void* stream) {
  launch(spread_gradient, pieces(p.rows, kBlockRows), kThreads, 0, stream, p);
}

}  // namespace fk::cuda
