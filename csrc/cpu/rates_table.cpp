#include "cpu/rates.h"

namespace fk::cpu {

void rates_of_table(const RatesParams& p, RateColumn negatives, double* const (&rates)[kRates],
                    const Threads& threads) {
  each_group_range(threads, p.num_groups, [&](int64_t, int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group) {
      const double *sum = p.sums + group * kRateColumns, *count = p.counts + group * kRateColumns;
      rates[kFpr][group] = sum[negatives] / count[negatives];
      rates[kTpr][group] = sum[kPositives] / count[kPositives];
      rates[kSelectionRate][group] = pooled(sum) / pooled(count);
    }
  });
}

}  // namespace fk::cpu
