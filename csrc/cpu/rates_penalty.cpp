// A penalty's last step: from the tables to one number and its derivatives. Each pass over the
// groups serves all compared rates, since a million groups do not fit in a cache.
#include <algorithm>
#include <array>
#include <vector>

#include "cpu/rates.h"

namespace fk::cpu {
namespace {

// What a pass adds up over the groups, for one rate.
struct Pair {
  double first = 0, second = 0;

  void merge(Pair other) { first += other.first, second += other.second; }
};

struct Extreme {
  double value = 0;
  int64_t ties = 0;

  void merge(Extreme other) {
    ties = other.value > value ? other.ties : ties + (other.value == value) * other.ties;
    value = std::max(value, other.value);
  }
  double share_of(double candidate) const { return candidate == value ? 1.0 / double(ties) : 0; }
};

struct Extremes {
  Extreme above, below;

  void merge(Extremes other) { above.merge(other.above), below.merge(other.below); }
};

// One class's compared rates: columns of the tables, or if Pooled all three columns added up.
template <bool Pooled, int Count>
struct Compared {
  PenaltyParams p;
  int64_t first;
  std::array<RateColumn, Count> columns;

  double of(const double* table, int64_t at, int rate) const {
    return Pooled ? pooled(table + at) : table[at + columns[rate]];
  }

  // Each rate's visit(at, rate), merged over the groups in an order that no thread count changes.
  template <class Visit>
  auto merged(const Threads& threads, const Visit& visit) const {
    using Totals = std::array<decltype(visit(first, 0)), Count>;
    std::vector<Totals> ranges((p.groups + kRangeGroups - 1) / kRangeGroups);
    each_group_range(threads, p.groups, [&](int64_t range, int64_t begin, int64_t end) {
      const Visit own = visit;  // a copy, which writes to the tables cannot change
      const int64_t step = p.classes * kRateColumns;
      Totals totals{};
      for (int64_t at = first + begin * step; at < end * step; at += step) {
#pragma GCC unroll 2
        for (int rate = 0; rate < Count; ++rate) totals[rate].merge(own(at, rate));
      }
      ranges[range] = totals;
    });
    Totals all{};
    for (const Totals& totals : ranges) {
      for (int rate = 0; rate < Count; ++rate) all[rate].merge(totals[rate]);
    }
    return all;
  }
};

struct Deviation {
  double value, trust, divisor;
};

template <bool Pooled, int Count>
double penalise(const Compared<Pooled, Count> c, const Threads& threads) {
  const PenaltyParams& p = c.p;
  const auto totals = c.merged(threads, [c](int64_t at, int rate) {
    return Pair{c.of(c.p.sums, at, rate), c.of(c.p.counts, at, rate)};
  });
  double penalty = 0;
  std::array<double, Count> overall;
  for (int rate = 0; rate < Count; ++rate) {
    const auto [sum, count] = totals[rate];
    overall[rate] = count > 0 ? sum / count : 0;
    if (std::isnan(sum)) penalty = sum;
  }
  const auto deviation_of = [c, overall](int64_t at, int rate) {
    // An empty rate gets no trust.
    const double count = c.of(c.p.counts, at, rate);
    double trust = only_if(count > 0, 1);
    const double divisor = count + (1 - trust);
    if (c.p.damping > 0)
      trust *= c.of(c.p.rows, at, rate) / (c.of(c.p.rows, at, rate) + c.p.damping);
    return Deviation{c.of(c.p.sums, at, rate) / divisor - overall[rate], trust, divisor};
  };

  std::array<Extremes, Count> extremes{};
  if (p.form == Form::Range) {
    extremes = c.merged(threads, [deviation_of](int64_t at, int rate) {
      const Deviation d = deviation_of(at, rate);
      return Extremes{{d.trust * d.value, 1}, {-d.trust * d.value, 1}};
    });
    for (const auto& [above, below] : extremes) penalty += above.value + below.value;
  }
  // Each rate's part of the penalty, and the sum of the derivatives by its deviations.
  const auto parts = c.merged(threads, [c, deviation_of, extremes](int64_t at, int rate) {
    const auto [deviation, trust, count] = deviation_of(at, rate);
    const double term = trust * deviation;
    Pair part;
    if (c.p.form == Form::Range) {
      part.second =
          trust * (extremes[rate].above.share_of(term) - extremes[rate].below.share_of(-term));
    } else if (c.p.form == Form::Squared) {
      part = {term * deviation, 2 * term};
    } else {
      part = {std::abs(term), only_if(std::abs(term) > 0, std::copysign(trust, term))};
    }
    c.p.sums[at + c.columns[rate]] = part.second / count;
    return part;
  });

  // Every row also moves the overall rate. Columns that are not compared get no slope.
  const double per_class = 1 / double(p.classes);
  std::array<double, kRateColumns> scales{}, shifts{};
  for (int rate = 0; rate < Count; ++rate) {
    penalty += parts[rate].first;
    scales[c.columns[rate]] = per_class;
    shifts[c.columns[rate]] =
        totals[rate].second > 0 ? parts[rate].second / totals[rate].second : 0;
  }
  each_group_range(threads, p.groups, [&](int64_t, int64_t begin, int64_t end) {
    const auto scale = scales, shift = shifts;
    for (int64_t group = begin; group < end; ++group) {
      double* slopes = p.sums + c.first + group * p.classes * kRateColumns;
#pragma GCC unroll 3
      for (int i = 0; i < kRateColumns; ++i) {
        slopes[i] = Pooled && i ? slopes[0] : scale[i] ? (slopes[i] - shift[i]) * scale[i] : 0;
      }
    }
  });
  return penalty * per_class;
}

}  // namespace

double rate_penalty(const PenaltyParams& p, const Threads& threads) {
  double penalty = 0;
  for (int64_t first = 0; first < p.classes * kRateColumns; first += kRateColumns) {
    if (p.criterion == Criterion::DemographicParity) {
      penalty += penalise<true, 1>({p, first, {kNegatives}}, threads);
    } else if (p.criterion == Criterion::EqualOpportunity) {
      penalty += penalise<false, 1>({p, first, {kPositives}}, threads);
    } else {
      penalty += penalise<false, 2>({p, first, {kPositives, p.negatives}}, threads);
    }
  }
  return penalty;
}

}  // namespace fk::cpu
