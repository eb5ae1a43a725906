// The per-row work of choosing from a pool. fairkernels/density/{weighting,walk}.py define it.
#pragma once

#include <vector>

#include "common/scalars.h"
#include "cpu/dispatch.h"

namespace fk::cpu {

// A floating-point column, and a number to add to it.
struct ShiftedColumn {
  const void* data;
  DType dtype;
  int64_t stride;
  double shift;
};

// exp(first) - exp(second), where both are at most 0 and `first` is finite. A result too small to
// hold gets a tiny stand-in that keeps its order.
FK_DECLARE_PER_ISA(void density_keys(ShiftedColumn first, ShiftedColumn second, int64_t rows,
                                     double* keys))

// A number in (0, 1), by SplitMix64.
FK_INLINE double uniform_of(uint64_t stream, int64_t row) {
  uint64_t bits = uint64_t(row) * 0x9E3779B97F4A7C15 + stream;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return (double(int64_t(bits >> 12)) + 0.5) * 0x1p-52;
}

// A row in the running, after `rounds` rounds have passed over it.
struct Entry {
  double rounds, key, row;
};

// A row's weight is (highest - key) / extent, or 1 if the extent is 0.
struct WalkParams {
  int64_t count;
  const double* keys;
  const int64_t* rows;  // rising, and counted from `first_row`; none: 0, 1, 2, ...
  int64_t first_row, picks;
  double highest, extent, alpha;
  uint64_t stream;
};

// Adds the rows to `entries`, which are earlier rows, and keeps the first `picks` of them all.
void walk(const WalkParams& params, std::vector<Entry>& entries);

}  // namespace fk::cpu
