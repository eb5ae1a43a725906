// Four consecutive rows of the rates' inputs, from any types and strides into registers.
#pragma once

#include "common/rates.h"
#include "cuda/tiles.cuh"

namespace fk::cuda {

inline constexpr int kRowsAtOnce = 4;

// Loading is kept apart from decoding, so that every column's load is in flight before any is used.
class RawColumn {
 public:
  // Rows past the end repeat the last one.
  FK_DEVICE RawColumn(const ColumnView& column, int64_t first, int64_t rows) : column_(column) {
    if (!column.data) return;
    const int size = visit_column(column, [](const auto* typed) { return int(sizeof(*typed)); });
    if (size == 8) load<uint64_t>(first, rows);
    if (size == 4) load<uint32_t>(first, rows);
    if (size == 2) load<uint16_t>(first, rows);
    if (size == 1) load<uint8_t>(first, rows);
  }

  FK_DEVICE Four<int32_t> ids() const {
    return visit_column(column_, [&](const auto* typed) {
      const auto values = as<std::remove_cvref_t<decltype(*typed)>>();
      return Four<int32_t>{as_id(values.at[0]), as_id(values.at[1]), as_id(values.at[2]),
                           as_id(values.at[3])};
    });
  }

  template <class T>
  FK_DEVICE Four<T> reals() const {
    if (column_.dtype == DType::F32) return converted<float, T>();
    if (column_.dtype == DType::F16) return converted<Half, T>();
    if (column_.dtype == DType::BF16) return converted<BFloat16, T>();
    return converted<double, T>();
  }

 private:
  template <class Element>
  FK_DEVICE void load(int64_t first, int64_t rows) {
    const Element* from = static_cast<const Element*>(column_.data) + first * column_.stride;
    // Whole words, so that nothing has to wait for the load in order to unpack it.
    using Words = Packet<uint32_t, sizeof(Element)>;
    Words words;
    if (column_.stride == 1 && first + kRowsAtOnce <= rows &&
        reinterpret_cast<uintptr_t>(from) % alignof(Words) == 0) {
      words = *reinterpret_cast<const Words*>(from);
    } else {
      const int last = int(smaller<int64_t>(rows - first, kRowsAtOnce)) - 1;
      Four<Element> values;
      FK_UNROLL
      for (int i = 0; i < kRowsAtOnce; ++i) values.at[i] = from[smaller(i, last) * column_.stride];
      words = bit_cast<Words>(values);
    }
    FK_UNROLL
    for (int i = 0; i < int(sizeof(Element)); ++i) words_[i] = words.at[i];
  }

  template <class Source>
  FK_DEVICE Four<Source> as() const {
    Packet<uint32_t, sizeof(Source)> words;
    FK_UNROLL
    for (int i = 0; i < int(sizeof(Source)); ++i) words.at[i] = words_[i];
    return bit_cast<Four<Source>>(words);
  }

  template <class Source, class T>
  FK_DEVICE Four<T> converted() const {
    const Four<Source> values = as<Source>();
    return {T(values.at[0]), T(values.at[1]), T(values.at[2]), T(values.at[3])};
  }

  const ColumnView& column_;
  uint32_t words_[8] = {};
};

struct Rows {
  RawColumn logits;
  Four<int32_t> slots;  // p.slots() for an invalid row
  Four<double> weights = {1, 1, 1, 1};
  int count;

  FK_DEVICE Rows(const RatesParams& p, int64_t first) : logits(p.logits, first, p.rows) {
    const RawColumn raw_labels(p.labels, first, p.rows), raw_groups(p.groups, first, p.rows);
    const RawColumn raw_weights(p.weights, first, p.rows);
    const Four<int32_t> labels = p.labels.data ? raw_labels.ids() : Four<int32_t>{-1, -1, -1, -1};
    const Four<int32_t> groups = raw_groups.ids();
    if (p.weights.data) weights = raw_weights.reals<double>();
    count = int(smaller<int64_t>(p.rows - first, kRowsAtOnce));
    FK_UNROLL
    for (int i = 0; i < kRowsAtOnce; ++i) {
      const bool valid = !p.weights.data || valid_weight(weights.at[i]);
      slots.at[i] = valid ? slot_of(labels.at[i], groups.at[i], p.num_groups) : p.slots();
    }
  }

  // function(logit) for each row, in float32 arithmetic unless the logits are float64.
  template <class Function>
  FK_DEVICE Four<double> map_logits(const RatesParams& p, Function function) const {
    const auto map = [&](const auto& x) {
      return Four<double>{function(x.at[0]), function(x.at[1]), function(x.at[2]),
                          function(x.at[3])};
    };
    return p.logits.dtype == DType::F64 ? map(logits.reals<double>()) : map(logits.reals<float>());
  }
};

// Calls action(first, rows) for this thread's share of the rows.
template <class Action>
FK_DEVICE void for_own_rows(const RatesParams& p, Action action) {
  const int64_t stride = int64_t{block_count()} * kThreads * kRowsAtOnce;
  FK_KEEP_LOOP
  for (int64_t first = grid_thread() * kRowsAtOnce; first < p.rows; first += stride) {
    action(first, Rows(p, first));
  }
}

}  // namespace fk::cuda
