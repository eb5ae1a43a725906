// Differences of densities that are given as logarithms.
#include "cpu/selection.h"
#include "cpu/simd.h"

namespace fk::cpu {
namespace {

using V = Vec<double>;
constexpr int kRows = 256;
constexpr double kTiny = 1e-250;

// 1 - exp(x) for x <= 0: accurate near 0 too, and never -0.
FK_INLINE V one_less_exp(V x) {
  const V nearest = splat<V>(-0.25), near = larger(x, nearest);
  return x > nearest ? (0.0 - near) * exp_series<1, 13, 1>(near) : 1.0 - exp_nonpositive(x);
}

}  // namespace

namespace FK_ISA {

void density_keys(ShiftedColumn first, ShiftedColumn second, int64_t rows, double* keys) {
  V as[kRows / kLanes<double>], bs[kRows / kLanes<double>], results[kRows / kLanes<double>];
  for (int64_t row = 0; row < rows; row += kRows) {
    const int64_t count = smaller<int64_t>(rows - row, kRows);
    const int64_t vectors = ceil_div(count, kLanes<double>);
    const auto read = [&](const ShiftedColumn& column, V* to) {
      double values[kRows];
      store(values + (vectors - 1) * kLanes<double>, V{});
      convert_reals(column.data, column.dtype, row * column.stride, column.stride, count, values);
      for (int i = 0; i < vectors; ++i) to[i] = load<V>(values + i * kLanes<double>) + column.shift;
    };
    read(first, as);
    read(second, bs);
    // In several passes, as short chains of dependent steps overlap better than a long one.
    V shares[kRows / kLanes<double>];
    for (int i = 0; i < vectors; ++i) {
      shares[i] = one_less_exp(smaller(as[i], bs[i]) - larger(as[i], bs[i]));
    }
    for (int i = 0; i < vectors; ++i)
      results[i] = exp_nonpositive(larger(as[i], bs[i])) * shares[i];
    for (int i = 0; i < vectors; ++i) {
      const V stand_in = kTiny / (1.0 - larger(as[i], bs[i]) - log_any(shares[i]));
      const V size = results[i] < kTiny ? stand_in : results[i];
      results[i] = as[i] < bs[i] ? -size : size;
    }
    memcpy(keys + row, results, count * sizeof(double));
  }
}

}  // namespace FK_ISA
}  // namespace fk::cpu
