// From the tables to each group's three rates, and from the rates' gradients back to the sums'.
#include "cpu/rates.h"

namespace fk::cpu {
namespace {

double pooled(const double* group) { return group[0] + group[1] + group[2]; }

}  // namespace

void rates_of_table(const RateTable& t, const double* sums, double* const (&rates)[kRates],
                    const Threads& threads) {
  each_group_range(threads, t.groups, [&](int64_t, int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group) {
      const double *sum = sums + group * kRateColumns, *count = t.counts + group * kRateColumns;
      rates[kFpr][group] = sum[t.negatives] / count[t.negatives];
      rates[kTpr][group] = sum[kPositives] / count[kPositives];
      rates[kSelectionRate][group] = pooled(sum) / pooled(count);
    }
  });
}

void slopes_of_table(const RateTable& t, const double* grad_sums,
                     const ColumnView (&grad_rates)[kRates], double* slopes,
                     const Threads& threads) {
  each_group_range(threads, t.groups, [&](int64_t, int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group) {
      const auto slope_of = [&](Rate rate, double count) {
        const ColumnView& grad = grad_rates[rate];
        if (!grad.data) return 0.0;
        return only_if(count > 0,
                       static_cast<const double*>(grad.data)[group * grad.stride] / count);
      };
      const int64_t at = group * kRateColumns;
      const double shared = slope_of(kSelectionRate, pooled(t.counts + at));
      for (int c = 0; c < kRateColumns; ++c) {
        slopes[at + c] = grad_sums ? grad_sums[at + c] + shared : shared;
      }
      slopes[at + t.negatives] += slope_of(kFpr, t.counts[at + t.negatives]);
      slopes[at + kPositives] += slope_of(kTpr, t.counts[at + kPositives]);
    }
  });
}

}  // namespace fk::cpu
