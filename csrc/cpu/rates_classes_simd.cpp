// A row adds its whole softmax to its group, so the tables here have the classes side by side.
#include "cpu/rates_classes.h"

#include "cpu/rates_block.h"

namespace fk::cpu {
namespace {

constexpr int64_t kBlockScores = 4096, kLeastPartScores = 32768;

// term(0), term(1), ... joined. `term` also takes a vector to say how many it should give at once.
template <class T, class Term, class Join>
FK_INLINE T joined(int count, T start, Term term, Join join) {
  int i = 0;
  if (count >= kLanes<T>) {
    Vec<T> lanes = splat<Vec<T>>(start);
    for (; i + kLanes<T> <= count; i += kLanes<T>) lanes = join(lanes, term(i, Vec<T>{}));
    for (int lane = 0; lane < kLanes<T>; ++lane) start = join(start, T(lanes[lane]));
  }
  for (; i < count; ++i) start = join(start, term(i, T{}));
  return start;
}

constexpr auto kAdd = [](auto a, auto b) { return a + b; };
constexpr auto kLarger = [](auto a, auto b) { return larger(a, b); };

template <class T>
FK_INLINE auto values_of(const T* values) {
  return [values]<class V>(int i, V) { return load<V>(values + i); };
}

// Each row's softmax, short of dividing by its sum.
template <class T>
void exponentiate(const T* scores, int rows, int classes, T scale, T* __restrict to) {
  for (int64_t at = 0; at < int64_t{rows} * classes; at += classes) {
    const T top = joined(classes, -infinity<T>(), values_of(scores + at), kLarger);
    for (int c = 0; c < classes; ++c) to[at + c] = (scores[at + c] - top) * scale;
  }
  const auto exp = [](Vec<T> x) { return x == x ? exp_nonpositive(x) : x; };
  const int count = rows * classes, whole = count / kLanes<T> * kLanes<T>;
  for (int i = 0; i < whole; i += kLanes<T>) store(to + i, exp(load<Vec<T>>(to + i)));
  Vec<T> rest{};
  memcpy(&rest, to + whole, (count - whole) * sizeof(T));
  rest = exp(rest);
  memcpy(to + whole, &rest, (count - whole) * sizeof(T));
}

// One group's sums by column and class, then its weight and its rows by label.
struct Totals {
  double* sums;
  int64_t classes;

  static int64_t size(int64_t classes) { return kRateColumns * classes + 2 * (classes + 1); }
  double* column(RateColumn column) const { return sums + column * classes; }
  double* weights() const { return column(kRateColumns); }
  double* rows() const { return weights() + classes + 1; }
};

double weight_of(const RatesParams& p, int64_t row) {
  return p.weights.data ? load_real<double>(p.weights.data, p.weights.dtype, row * p.weights.stride)
                        : 1;
}

template <class T>
bool add_rows(const ClassParams& params, int64_t unlabelled, int64_t begin, int64_t end,
              double* totals) {
  const RatesParams& p = params.rates;
  const int classes = params.classes;
  const int64_t block_rows = smaller<int64_t>(ceil_div(kBlockScores, classes), kBlockRows);
  for (int64_t first = begin; first < end; first += block_rows) {
    const int count = int(smaller(end - first, block_rows));
    int32_t groups[kBlockRows], labels[kBlockRows];
    read_ids(p.groups, first, count, groups);
    if (p.labels.data) read_ids(p.labels, first, count, labels);
    T* shares = static_cast<T*>(params.shares) + first * classes;
    exponentiate(static_cast<const T*>(p.logits.data) + first * classes, count, classes,
                 T(p.inverse_temperature), shares);
    for (int i = 0; i < count; ++i, shares += classes) {
      const bool labelled = p.labels.data && (labels[i] != unlabelled || labels[i] == kNotAnId);
      const int32_t label = labelled ? labels[i] : classes;
      const double weight = weight_of(p, first + i);
      if (uint32_t(groups[i]) >= uint32_t(p.num_groups) || !valid_weight(weight)) return false;
      if (labelled && uint32_t(label) >= uint32_t(classes)) return false;
      params.ids[first + i] = {groups[i], label};
      const Totals own{totals + groups[i] * Totals::size(classes), classes};
      double* __restrict sums = own.column(labelled ? kNegatives : kUnlabelled);
      const double before = labelled ? sums[label] : 0;
      const T inverse = 1 / joined(classes, T(0), values_of(shares), kAdd);
      for (int c = 0; c < classes; ++c) sums[c] += weight * (shares[c] *= inverse);
      if (labelled) {
        sums[label] = before;
        own.column(kPositives)[label] += weight * shares[label];
      }
      own.weights()[label] += weight;
      own.rows()[label] += weight > 0;
    }
  }
  return true;
}

// From one group's totals by label to its (classes, 3) table.
void against_the_rest(const double* by_label, int64_t classes, double* table) {
  double earlier = 0, later = 0;
  for (int64_t c = 0; c < classes; earlier += by_label[c++]) {
    table[c * kRateColumns + kNegatives] = earlier;
    table[c * kRateColumns + kPositives] = by_label[c];
    table[c * kRateColumns + kUnlabelled] = by_label[classes];
  }
  for (int64_t c = classes - 1; c >= 0; later += by_label[c--])
    table[c * kRateColumns + kNegatives] += later;
}

template <class T>
void backward(const ClassParams& params, double scale, const Threads& threads) {
  const RatesParams& p = params.rates;
  const int64_t classes = params.classes, group_slots = kRateColumns * classes;
  const Scratch<T> table(p.num_groups * group_slots);
  for (int64_t at = 0; at < p.num_groups * group_slots; at += group_slots) {
    for (int64_t slot = 0; slot < group_slots; ++slot) {
      table[at + slot % kRateColumns * classes + slot / kRateColumns] =
          T(p.grad_sums[at + slot] * scale * p.inverse_temperature);
    }
  }
  const int64_t ticket_rows = ceil_div(kLeastPartScores, classes);
  Tickets tickets;
  threads.run(int(smaller<int64_t>(threads.count, p.rows / ticket_rows)), [&](int) {
    for (int64_t begin; (begin = tickets.take() * ticket_rows) < p.rows;) {
      for (int64_t row = begin, end = smaller(begin + ticket_rows, p.rows); row < end; ++row) {
        const auto [group, label] = params.ids[row];
        const bool labelled = label < classes;
        const T* shares = static_cast<const T*>(params.shares) + row * classes;
        const T* of_group = &table[group * group_slots];
        const T* slopes = of_group + (labelled ? kNegatives : kUnlabelled) * classes;
        const T own_slope = labelled ? of_group[kPositives * classes + label] : 0;
        const auto pull = [&]<class V>(int c, V) {
          return load<V>(shares + c) * load<V>(slopes + c);
        };
        T mean = joined(int(classes), T(0), pull, kAdd);
        if (labelled) mean += shares[label] * (own_slope - slopes[label]);
        const T weight = T(weight_of(p, row));
        T* __restrict gradient = static_cast<T*>(p.grad_logits) + row * classes;
        for (int64_t c = 0; c < classes; ++c) gradient[c] = weight * shares[c] * (slopes[c] - mean);
        if (labelled) gradient[label] = weight * shares[label] * (own_slope - mean);
      }
    }
  });
}

}  // namespace

namespace FK_ISA {

bool class_rates(const ClassParams& params, int64_t unlabelled, double* rows,
                 const Threads& threads) {
  const RatesParams& p = params.rates;
  const int64_t classes = params.classes, size = p.num_groups * Totals::size(classes);
  const int64_t parts = count_parts(p.rows * classes / larger(kLeastPartScores, 4 * size));
  const int64_t part_rows = ceil_div(p.rows, parts);
  const Scratch<double> totals(parts * size);
  const auto add = p.logits.dtype == DType::F64 ? add_rows<double> : add_rows<float>;
  bool valid[kMostParts];
  Tickets tickets;
  threads.run(int(smaller<int64_t>(threads.count, parts)), [&](int) {
    for (int64_t part; (part = tickets.take()) < parts;) {
      // Apart from the others until it is done, as threads that share a cache line are slow.
      const Scratch<double> own(size + 8);
      memset(own.data(), 0, size * sizeof(double));
      const int64_t begin = part * part_rows, end = smaller(begin + part_rows, p.rows);
      valid[part] = add(params, unlabelled, begin, end, own.data());
      memcpy(&totals[part * size], own.data(), size * sizeof(double));
    }
  });
  for (int64_t part = 0; part < parts; ++part) {
    if (!valid[part]) return false;
    for (int64_t i = 0; part && i < size; ++i) totals[i] += totals[part * size + i];
  }
  for (int64_t group = 0; group < p.num_groups; ++group) {
    const Totals own{&totals[group * Totals::size(classes)], classes};
    const int64_t at = group * classes * kRateColumns;
    for (int64_t slot = 0; slot < classes * kRateColumns; ++slot) {
      p.sums[at + slot] = own.column(RateColumn(slot % kRateColumns))[slot / kRateColumns];
    }
    against_the_rest(own.weights(), classes, p.counts + at);
    against_the_rest(own.rows(), classes, rows + at);
  }
  return true;
}

void class_rates_backward(const ClassParams& params, double scale, const Threads& threads) {
  (params.rates.logits.dtype == DType::F64 ? backward<double> : backward<float>)(params, scale,
                                                                                 threads);
}

}  // namespace FK_ISA
}  // namespace fk::cpu
