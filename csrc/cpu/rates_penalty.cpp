// A penalty's last step: from the tables to one number and its derivatives. Each pass over the
// groups serves all compared rates, since a million groups do not fit in a cache.
#include <algorithm>
#include <array>

#include "cpu/rates.h"

namespace fk::cpu {
namespace {

struct Extreme {
  double value = 0;
  int64_t ties = 0;

  void offer(double candidate) {
    ties = candidate > value ? 1 : ties + (candidate == value);
    value = std::max(value, candidate);
  }
  double share_of(double candidate) const { return candidate == value ? 1.0 / double(ties) : 0; }
};

// One compared rate: a column of the tables, or if Pooled all three columns added up.
template <bool Pooled>
struct Rate {
  RateColumn column;
  double sum = 0, total = 0, overall = 0, pulls = 0;
  Extreme above{}, below{};

  double of(const double* group) const {
    return Pooled ? group[0] + group[1] + group[2] : group[column];
  }
};

template <bool Pooled, int Count>
double penalise(const PenaltyParams p, int64_t first, std::array<Rate<Pooled>, Count> rates) {
  const int64_t step = p.classes * kRateColumns, end = p.groups * step;
  for (int64_t at = first; at < end; at += step) {
#pragma GCC unroll 2
    for (auto& rate : rates) {
      rate.sum += rate.of(p.sums + at);
      rate.total += rate.of(p.counts + at);
    }
  }
  double penalty = 0;
  for (auto& rate : rates) {
    rate.overall = rate.sum / rate.total;
    if (std::isnan(rate.sum)) penalty = rate.sum;
  }
  const auto each_deviation = [&](auto use) {
    for (int64_t at = first; at < end; at += step) {
#pragma GCC unroll 2
      for (auto& rate : rates) {
        // An empty rate gets no trust. A branch here would often be mispredicted.
        const double count = rate.of(p.counts + at), divisor = count + double(count == 0);
        double trust = double(count > 0);
        if (p.damping > 0) trust *= rate.of(p.rows + at) / (rate.of(p.rows + at) + p.damping);
        if (rate.total > 0)
          use(rate, at, divisor, trust, rate.of(p.sums + at) / divisor - rate.overall);
      }
    }
  };

  if (p.form == Form::Range) {
    each_deviation([](auto& rate, int64_t, double, double trust, double deviation) {
      rate.above.offer(trust * deviation);
      rate.below.offer(-trust * deviation);
    });
    for (auto& rate : rates) penalty += rate.above.value + rate.below.value;
  }
  const double per_class = 1 / double(p.classes);
  each_deviation([&](auto& rate, int64_t at, double count, double trust, double deviation) {
    const double term = trust * deviation;
    double pull;  // the derivative by this deviation
    if (p.form == Form::Range) {
      pull = trust * (rate.above.share_of(term) - rate.below.share_of(-term));
    } else if (p.form == Form::Squared) {
      penalty += term * deviation;
      pull = 2 * term;
    } else {
      penalty += std::abs(term);
      pull = trust * ((term > 0) - (term < 0));
    }
    rate.pulls += pull;
    p.sums[at + rate.column] = pull / count;
  });

  // Every row also moves the overall rate. Columns that are not compared get no slope.
  double scales[kRateColumns] = {}, shifts[kRateColumns] = {};
  for (auto& rate : rates) {
    scales[rate.column] = per_class;
    shifts[rate.column] = rate.total > 0 ? rate.pulls / rate.total : 0;
  }
  for (int64_t at = first; at < end; at += step) {
    double* slopes = p.sums + at;
#pragma GCC unroll 3
    for (int c = 0; c < kRateColumns; ++c) {
      slopes[c] = Pooled && c ? slopes[0] : scales[c] ? (slopes[c] - shifts[c]) * scales[c] : 0;
    }
  }
  return penalty * per_class;
}

}  // namespace

double rate_penalty(const PenaltyParams& p) {
  double penalty = 0;
  for (int64_t first = 0; first < p.classes * kRateColumns; first += kRateColumns) {
    if (p.criterion == Criterion::DemographicParity) {
      penalty += penalise<true, 1>(p, first, {{{kNegatives}}});
    } else if (p.criterion == Criterion::EqualOpportunity) {
      penalty += penalise<false, 1>(p, first, {{{kPositives}}});
    } else {
      penalty += penalise<false, 2>(p, first, {{{kPositives}, {p.negatives}}});
    }
  }
  return penalty;
}

}  // namespace fk::cpu
