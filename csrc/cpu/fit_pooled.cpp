// The spread of each column, pooled over the cells.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/fit.h"

namespace fk::cpu {
namespace {

// A saturated activation may vary by 1e-20, and a live one divided by that would overflow.
constexpr double kNegligible = 1e-20;

double lower_median(std::vector<double> values) {
  const auto middle = values.begin() + (values.size() - 1) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

}  // namespace

void pooled_variances(const CellMoments& moments, double* pooled) {
  const int64_t d = moments.dims, *counts = moments.counts, *end = counts + moments.cells;
  const double rows = std::accumulate(counts, end, 0.0);
  const double freedom = std::max(rows - moments.cells + std::count(counts, end, 0), 1.0);
  // Offsets from a fitted cell's mean are exactly 0 in a constant column.
  const double* origin = moments.means + (std::max_element(counts, end) - counts) * d;
  std::vector<double> within(d), centre(d), between(d);
  for (int64_t cell = 0; cell < moments.cells; ++cell) {
    const double share = counts[cell] / rows;
    for (int64_t j = 0; j < d; ++j) {
      within[j] += moments.squares[cell * d + j];
      centre[j] += share * (moments.means[cell * d + j] - origin[j]);
    }
  }
  for (int64_t cell = 0; cell < moments.cells; ++cell) {
    const double share = counts[cell] / rows;
    for (int64_t j = 0; j < d; ++j) {
      const double offset = moments.means[cell * d + j] - origin[j] - centre[j];
      between[j] += share * offset * offset;
    }
  }
  for (int64_t j = 0; j < d; ++j) {
    pooled[j] = within[j] / freedom > kNoSpread * between[j] ? within[j] / freedom : between[j];
    if (std::isnan(pooled[j])) pooled[j] = INFINITY;  // an overflow, which could not be ranked
  }

  std::vector<double> varying(pooled, pooled + d);
  const double negligible = kNegligible * lower_median(varying);
  const auto is_constant = [&](double variance) { return variance <= negligible; };
  if (std::erase_if(varying, is_constant) == 0) return;
  std::replace_if(pooled, pooled + d, is_constant, varying.empty() ? 1 : lower_median(varying));
}

}  // namespace fk::cpu
