#include "cpu/rates_decisions.h"

#include "cpu/rates_block.h"

namespace fk::cpu::FK_ISA {

void find_ranges(const DecisionParams& p) {
  for (int64_t first = 0; first < p.rows; first += kBlockRows) {
    const int count = int(smaller<int64_t>(p.rows - first, kBlockRows));
    for (ProtectedColumn* column = p.columns; column < p.columns + p.width; ++column) {
      int32_t values[kBlockRows];
      read_ids(column->view, first, count, values);
      int32_t low = first ? column->low : INT32_MAX, high = first ? column->high : INT32_MIN;
      for (int i = 0; i < count; ++i) low = smaller(low, values[i]), high = larger(high, values[i]);
      column->low = low, column->high = high;
    }
  }
}

bool count_decisions(const DecisionParams& p, int64_t* counts) {
  for (int64_t first = 0; first < p.rows; first += kBlockRows) {
    const int count = int(smaller<int64_t>(p.rows - first, kBlockRows));
    uint32_t entries[kBlockRows] = {};
    const auto append_digit = [&](const ProtectedColumn& column) {
      int32_t values[kBlockRows];
      read_ids(column.view, first, count, values);
      const uint32_t low = column.low, base = uint32_t(column.high) - low + 1;
      uint32_t highest = 0;
      for (int i = 0; i < count; ++i) {
        highest = larger(highest, uint32_t(values[i]) - low);
        entries[i] = entries[i] * base + (uint32_t(values[i]) - low);
      }
      return highest < base;
    };
    for (int64_t c = 0; c < p.width; ++c) {
      if (!append_digit(p.columns[c])) return false;
    }
    if (!append_digit({p.labels, 0, 1}) || !append_digit({p.decisions, 0, 1})) return false;
    for (int i = 0; i < count; ++i) ++counts[entries[i]];
  }
  return true;
}

}  // namespace fk::cpu::FK_ISA
