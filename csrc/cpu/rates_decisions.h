// An audit's counts in two passes, where every column holds small whole numbers.
#pragma once

#include "common/rates.h"
#include "cpu/dispatch.h"

namespace fk::cpu {

// A protected column, whose values lie from `low` to `high`.
struct ProtectedColumn {
  ColumnView view;
  int32_t low, high;
};

struct DecisionParams {
  int64_t rows, width;
  ColumnView labels, decisions;
  ProtectedColumn* columns;
};

// Sets each column's range. A value that is no id makes it start at kNotAnId.
FK_DECLARE_PER_ISA(void find_ranges(const DecisionParams& params))

// Adds each row to `counts`, whose dimensions are the columns' ranges, the label and the decision,
// with under 2^31 entries. False unless every label and decision is 0 or 1.
FK_DECLARE_PER_ISA(bool count_decisions(const DecisionParams& params, int64_t* counts))

}  // namespace fk::cpu
