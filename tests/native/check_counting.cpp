// The kernels that serve eager penalties, the audit and selection, against naive loops.
#include <algorithm>
#include <set>
#include <tuple>

#include "checker.h"
#include "cpu/rates_classes.h"
#include "cpu/rates_decisions.h"
#include "cpu/selection.h"

namespace {

using namespace fk;

template <class T>
void check_classes(int64_t rows, int32_t classes) {
  constexpr int32_t kGroups = 3;
  constexpr DType dtype = sizeof(T) == 4 ? DType::F32 : DType::F64;
  const int64_t slots = 3 * kGroups * classes;
  const auto scores = uniform<T>(rows * classes, -9, 9), weights = uniform<T>(rows, 0, 2);
  const auto groups = uniform<int64_t>(rows, 0, kGroups);
  const auto labels = uniform<int16_t>(rows, -1.9, classes);
  const auto of_sums = uniform<double>(slots, -1, 1);
  std::vector<double> sums(slots), counts(slots), row_counts(slots);
  std::vector<T> shares(scores.size()), of_scores(scores.size());
  std::vector<cpu::RowIds> ids(rows);

  cpu::ClassParams params{{}, classes, shares.data(), ids.data()};
  RatesParams& p = params.rates;
  p.rows = rows, p.num_groups = kGroups, p.inverse_temperature = 0.5;
  p.logits = {scores.data(), dtype, 1}, p.weights = {weights.data(), dtype, 1};
  p.labels = {labels.data(), DType::I16, 1}, p.groups = {groups.data(), DType::I64, 1};
  p.sums = sums.data(), p.counts = counts.data();
  p.grad_sums = of_sums.data(), p.grad_logits = of_scores.data();
  expect("valid classes", cpu::FK_ISA::class_rates(params, -1, row_counts.data(), kThreads), 1, 0);
  cpu::FK_ISA::class_rates_backward(params, 1, kThreads);

  const Wide precision = sizeof(T) == 8 ? 1e-13 : 2e-6;
  std::vector<Wide> right_sums(slots), right_counts(slots), softmax(classes);
  for (int64_t row = 0; row < rows; ++row) {
    const auto slot = [&](int c) {
      return 3 * (groups[row] * classes + c) + (labels[row] < 0 ? 2 : labels[row] == c);
    };
    Wide total = 0, mean = 0;
    for (int c = 0; c < classes; ++c)
      total += softmax[c] = std::exp(double(scores[row * classes + c]) / 2);
    for (int c = 0; c < classes; ++c) mean += (softmax[c] /= total) * of_sums[slot(c)];
    for (int c = 0; c < classes; ++c) {
      right_sums[slot(c)] += weights[row] * softmax[c];
      right_counts[slot(c)] += weights[row];
      const Wide slope = weights[row] * softmax[c] * (of_sums[slot(c)] - mean) / 2;
      expect("class slope", of_scores[row * classes + c], slope, precision);
    }
  }
  for (int64_t slot = 0; slot < slots; ++slot) {
    expect("class sum", sums[slot], right_sums[slot], precision * right_counts[slot]);
    expect("class count", counts[slot], right_counts[slot], 1e-13 * right_counts[slot]);
  }
}

void check_renumbering(int64_t rows, int32_t num_groups) {
  const auto groups = uniform<int64_t>(rows, -1.9, num_groups + 1);
  std::set<int64_t> valid(groups.begin(), groups.end());
  valid.erase(-1), valid.erase(num_groups);
  std::vector<int32_t> ids(rows);
  std::vector<int64_t> present(valid.size());
  RatesParams p{};
  p.rows = rows, p.num_groups = num_groups, p.groups = {groups.data(), DType::I64, 1};
  expect("groups found", cpu::FK_ISA::renumber(p, ids.data(), present.data()), valid.size(), 0);
  expect("groups in order", std::ranges::equal(present, valid), 1, 0);
  for (int64_t row = 0; row < rows; ++row) {
    expect("new id", ids[row] < 0 ? -1 : present[ids[row]],
           valid.contains(groups[row]) ? groups[row] : -1, 0);
  }
}

void check_decisions(int64_t rows) {
  auto table = uniform<int8_t>(2 * rows, -3.9, 3.9);
  const auto labels = uniform<int64_t>(rows, 0, 2), decisions = uniform<int64_t>(rows, 0, 2);
  cpu::ProtectedColumn columns[] = {{{&table[0], DType::I8, 2}, 0, 0},
                                    {{&table[1], DType::I8, 2}, 0, 0}};
  const cpu::DecisionParams p{
      rows, 2, {labels.data(), DType::I64, 1}, {decisions.data(), DType::I64, 1}, columns};
  cpu::FK_ISA::find_ranges(p);
  const auto& [first, second] = columns;
  const int width = second.high - second.low + 1;
  std::vector<int64_t> counts(4 * (first.high - first.low + 1) * width);
  expect("valid decisions", cpu::FK_ISA::count_decisions(p, counts.data()), 1, 0);
  for (int64_t row = 0; row < rows; ++row) {
    const int cell = (table[2 * row] - first.low) * width + table[2 * row + 1] - second.low;
    --counts.at(4 * cell + 2 * labels[row] + decisions[row]);
  }
  for (int64_t left : counts) expect("decisions", left, 0, 0);
}

void check_selection(int64_t rows, int64_t picks) {
  const auto density = uniform<float>(rows, -3, 0), gap = uniform<float>(rows, -3, 0);
  std::vector<double> keys(rows);
  for (double shift : {-2000, 0}) {
    cpu::FK_ISA::density_keys({density.data(), DType::F32, 1, shift},
                              {gap.data(), DType::F32, 1, shift}, rows, keys.data());
    for (int64_t row = 0; row < rows; ++row) {
      const Wide plain = expl(density[row]) - expl(gap[row]);
      const Wide key = shift ? copysignl(1e-250L, plain) / (1 - shift - logl(fabsl(plain))) : plain;
      expect("key", keys[row], key, 1e-12 * fabsl(key));
    }
  }
  std::vector<cpu::Entry> entries;
  cpu::walk({rows, keys.data(), nullptr, 5, picks, 1, 2, 0.01, 77}, entries);
  std::vector<std::tuple<double, double, double>> all;
  for (int64_t row = 0; row < rows; ++row) {
    const double chance = 0.01 * ((1 - keys[row]) / 2);
    all.emplace_back(std::floor(std::log1p(-cpu::uniform_of(77, 5 + row)) / std::log1p(-chance)),
                     keys[row], 5 + row);
  }
  std::ranges::sort(all);
  all.resize(std::min(rows, picks));
  expect("picks", entries.size(), all.size(), 0);
  for (const auto& [rounds, key, row] : entries)
    expect("pick", std::ranges::binary_search(all, std::tuple(rounds, key, row)), 1, 0);
}

}  // namespace

void check_counting() {
  for (int64_t rows : {1, 17, 1025}) {
    for (int32_t classes : {3, 16, 71}) {
      check_classes<float>(rows, classes);
      check_classes<double>(rows, classes);
    }
    for (int32_t groups : {1, 64, 100'001}) check_renumbering(rows, groups);
    check_decisions(rows);
    check_selection(rows, 40);
  }
}
