// A block of rows, decoded from any types and strides into arrays that stay in the L1 cache.
#pragma once

#include "cpu/rates.h"
#include "cpu/simd.h"

namespace fk::cpu {
namespace {

constexpr int kBlockRows = 256;

template <class Source>
FK_INLINE void convert_ids(const Source* from, int64_t stride, int count, int32_t* __restrict to) {
  if (stride != 1) {
    for (int i = 0; i < count; ++i) to[i] = as_id(from[i * stride]);
    return;
  }
  if constexpr (std::is_same_v<Source, int64_t>) {
    // One test of the whole block is much cheaper than 64-bit comparisons row by row.
    uint64_t bits = 0;
    for (int i = 0; i < count; ++i) {
      bits |= uint64_t(from[i]) + 1;
      to[i] = int32_t(from[i]);
    }
    if (bits >> 31 == 0) return;
  }
  for (int i = 0; i < count; ++i) to[i] = as_id(from[i]);
}

void read_ids(const ColumnView& column, int64_t first, int count, int32_t* to) {
  visit_column(column, [&](const auto* data) {
    convert_ids(data + first * column.stride, column.stride, count, to);
  });
}

// Asks for a contiguous column's next block a little at a time, while this one is worked on.
struct Lookahead {
  static constexpr int kRowsAtOnce = 8;
  uintptr_t address = 0;
  int64_t row_bytes = 0;

  Lookahead(const ColumnView& column, int64_t first) {
    if (!column.data || column.stride != 1) return;
    row_bytes = visit_column(column, [](const auto* data) { return int64_t{sizeof(*data)}; });
    address = uintptr_t(column.data) + (first + 2 * kBlockRows) * row_bytes;
  }
  FK_INLINE void fetch(int row) const {
    __builtin_prefetch(reinterpret_cast<const void*>(address + row * row_bytes));
  }
};

// T is the arithmetic. Rows past `count`, up to a multiple of kPadding, are invalid and zero.
template <class T>
struct Block {
  static constexpr int kPadding = 16;
  alignas(64) int32_t slots[kBlockRows];
  alignas(64) T logits[kBlockRows];
  alignas(64) double weights[kBlockRows];
  int64_t first;
  int count, padded;

  void read(const RatesParams& p, int64_t from, int64_t end, const ColumnView& known_slots) {
    first = from;
    count = int(smaller<int64_t>(end - from, kBlockRows));
    padded = int(ceil_div(count, kPadding)) * kPadding;
    read_reals(p.logits, logits);
    if (p.weights.data) read_reals(p.weights, weights);
    known_slots.data ? read_known_slots(p, known_slots) : find_slots(p);
    for (int i = count; i < padded; ++i) {
      slots[i] = p.slots();
      weights[i] = logits[i] = 0;
    }
  }

 private:
  template <class To>
  void read_reals(const ColumnView& column, To* to) const {
    convert_reals(column.data, column.dtype, first * column.stride, column.stride, count, to);
  }

  void read_known_slots(const RatesParams& p, const ColumnView& known) {
    read_ids(known, first, count, slots);
    const uint32_t invalid = p.slots();
    for (int i = 0, n = count; i < n; ++i) slots[i] = smaller(uint32_t(slots[i]), invalid);
  }

  void find_slots(const RatesParams& p) {
    const int32_t n = count, num_groups = p.num_groups, invalid = p.slots();
    read_ids(p.groups, first, n, slots);
    if (p.labels.data) {
      alignas(64) int32_t labels[kBlockRows];
      read_ids(p.labels, first, n, labels);
      for (int i = 0; i < n; ++i) slots[i] = slot_of(labels[i], slots[i], num_groups);
    } else {
      for (int i = 0; i < n; ++i) slots[i] = slot_of(-1, slots[i], num_groups);
    }
    if (!p.weights.data) return;
    for (int i = 0; i < n; ++i) slots[i] = valid_weight(weights[i]) ? slots[i] : invalid;
  }
};

}  // namespace
}  // namespace fk::cpu
