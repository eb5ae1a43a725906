// Four consecutive rows of the rates' inputs, from any types and strides into registers.
#pragma once

#include "common/rates.h"
#include "cuda/tiles.cuh"

namespace fk::cuda {

inline constexpr int kRowsAtOnce = 4;
inline constexpr int kBlockRows = kThreads * kRowsAtOnce;

// Loading is kept apart from decoding, so that every column's load is in flight before any is used.
class RawColumn {
 public:
  // Rows past `count` repeat the last one.
  FK_DEVICE RawColumn(const ColumnView& column, int64_t first, int count) : column_(column) {
    if (!column.data) return;
    const int size = visit_column(column, [](const auto* typed) { return int(sizeof(*typed)); });
    const void* start = static_cast<const char*>(column.data) + first * column.stride * size;
    if (size == 8) load<uint64_t>(start, count);
    if (size == 4) load<uint32_t>(start, count);
    if (size == 2) load<uint16_t>(start, count);
    if (size == 1) load<uint8_t>(start, count);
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
  FK_DEVICE void load(const void* start, int count) {
    const Element* from = static_cast<const Element*>(start);
    // Whole words, so that nothing has to wait for the load in order to unpack it.
    using Words = Packet<uint32_t, sizeof(Element)>;
    Words words;
    if (column_.stride == 1 && count == kRowsAtOnce &&
        reinterpret_cast<uintptr_t>(from) % alignof(Words) == 0) {
      words = *reinterpret_cast<const Words*>(from);
    } else {
      Four<Element> values;
      FK_UNROLL
      for (int i = 0; i < kRowsAtOnce; ++i)
        values.at[i] = from[smaller(i, count - 1) * column_.stride];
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
  int count;
  RawColumn logits;
  Four<int32_t> slots;  // p.slots() for an invalid row
  Four<double> weights = {1, 1, 1, 1};

  FK_DEVICE Rows(const RatesParams& p, int64_t first)
      : count(int(smaller<int64_t>(p.rows - first, kRowsAtOnce))), logits(p.logits, first, count) {
    const RawColumn raw_labels(p.labels, first, count), raw_groups(p.groups, first, count);
    const RawColumn raw_weights(p.weights, first, count);
    const Four<int32_t> labels = p.labels.data ? raw_labels.ids() : Four<int32_t>{-1, -1, -1, -1};
    const Four<int32_t> groups = raw_groups.ids();
    if (p.weights.data) weights = raw_weights.reals<double>();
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

}  // namespace fk::cuda
