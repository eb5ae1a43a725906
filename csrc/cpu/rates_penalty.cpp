// A penalty's last step: from the tables to one number and its derivatives.
#include <algorithm>

#include "cpu/rates.h"

namespace fk::cpu {
namespace {

// One rate of one class: each group's entries in `width` neighbouring columns, added up.
struct Rate {
  const PenaltyParams& p;
  int64_t first;
  int width;

  int64_t slot(int64_t group) const { return first + group * p.classes * kRateColumns; }
  double of(const double* table, int64_t group) const {
    const double* entry = table + slot(group);
    return width == 1 ? entry[0] : entry[0] + entry[1] + entry[2];
  }
  double trust(int64_t group) const {
    return p.damping > 0 ? of(p.rows, group) / (of(p.rows, group) + p.damping) : 1;
  }
};

struct Extreme {
  double value = 0;
  int64_t ties = 0;

  void offer(double candidate) {
    ties = candidate > value ? 1 : ties + (candidate == value);
    value = std::max(value, candidate);
  }
  double share_of(double candidate) const { return candidate == value ? 1.0 / double(ties) : 0; }
};

double penalise(const Rate& rate, double* slopes) {
  const PenaltyParams& p = rate.p;
  double sum = 0, total = 0;
  for (int64_t g = 0; g < p.groups; ++g) {
    sum += rate.of(p.sums, g);
    total += rate.of(p.counts, g);
  }
  if (total == 0 || std::isnan(sum)) return sum;
  const auto each_deviation = [&, overall = sum / total](auto use) {
    for (int64_t g = 0; g < p.groups; ++g) {
      const double count = rate.of(p.counts, g);
      if (count > 0) use(g, count, rate.trust(g), rate.of(p.sums, g) / count - overall);
    }
  };

  Extreme above, below;
  if (p.form == Form::Range) {
    each_deviation([&](int64_t, double, double trust, double deviation) {
      above.offer(trust * deviation);
      below.offer(-trust * deviation);
    });
  }
  double penalty = above.value + below.value, pulls = 0;
  each_deviation([&](int64_t g, double count, double trust, double deviation) {
    const double term = trust * deviation;
    double pull;  // the derivative by this deviation
    if (p.form == Form::Range) {
      pull = trust * (above.share_of(term) - below.share_of(-term));
    } else if (p.form == Form::Squared) {
      penalty += term * deviation;
      pull = 2 * term;
    } else {
      penalty += std::abs(term);
      pull = trust * ((term > 0) - (term < 0));
    }
    pulls += pull;
    slopes[rate.slot(g)] = pull / count;
  });

  const double through_overall = pulls / total, per_class = 1 / double(p.classes);
  for (int64_t g = 0; g < p.groups; ++g) {
    double* slope = slopes + rate.slot(g);
    slope[0] = (slope[0] - through_overall) * per_class;
    if (rate.width > 1) slope[1] = slope[2] = slope[0];
  }
  return penalty * per_class;
}

}  // namespace

double rate_penalty(const PenaltyParams& p, double* slopes) {
  std::fill_n(slopes, p.groups * p.classes * kRateColumns, 0.0);
  double penalty = 0;
  for (int64_t first = 0; first < p.classes * kRateColumns; first += kRateColumns) {
    if (p.criterion == Criterion::DemographicParity) {
      penalty += penalise({p, first, kRateColumns}, slopes);
    } else {
      penalty += penalise({p, first + kPositives, 1}, slopes);
    }
    if (p.criterion == Criterion::EqualizedOdds) {
      penalty += penalise({p, first + p.negatives, 1}, slopes);
    }
  }
  return penalty;
}

}  // namespace fk::cpu
