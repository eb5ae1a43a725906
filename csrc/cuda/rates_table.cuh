// Where the rates' rows are added up, and how that is made repeatable.
#pragma once

#include "common/rates.h"
#include "cuda/tiles.cuh"

namespace fk::cuda {

// Atomic additions come in any order, and that matters only because they round. The repeatable
// passes first find each slot's largest term, then cut every term into two parts, each on a grid
// so coarse that no sum of them can round (Demmel and Nguyen's reproducible summation).
enum class Pass : int32_t { kPlain, kLargest, kHighParts, kLowParts };

struct Table {
  double *sums, *counts;
};

struct PassParams {
  RatesParams p;
  Pass pass;
  Table result, largest;
  double row_bound;  // a power of two, at least the number of rows
  int copies;        // of the table in a block's shared memory; a power of two
};

// Rounds a term below 2 `unit` to a grid on which `row_bound` such terms add exactly.
FK_DEVICE double on_grid(double term, double unit, double row_bound) {
  const double rounder = 6 * row_bound * unit;
  return rounder < infinity<double>() ? (rounder + term) - rounder : term;
}

FK_DEVICE double part_of(const PassParams& params, double term, double largest) {
  const double unit = binade(largest), bound = params.row_bound;
  const double high = on_grid(term, unit, bound);
  if (params.pass == Pass::kHighParts) return high;
  return high == term ? 0 : on_grid(term - high, unit * 0x1p-51 * bound, bound);
}

// Terms are never negative, so their bits order as they do, with NaN on top.
FK_DEVICE unsigned long long order_of(double term) { return bit_cast<unsigned long long>(term); }

FK_DEVICE double combined(Pass pass, double a, double b) {
  return pass != Pass::kLargest ? a + b : order_of(a) > order_of(b) ? a : b;
}

FK_DEVICE void deposit(Pass pass, double* address, double term) {
  if (pass == Pass::kLargest) {
    atomic_max(reinterpret_cast<unsigned long long*>(address), order_of(fabs(term)));
  } else {
    atomic_add(address, term);
  }
}

// For more groups than shared memory holds. Rows then seldom meet, so they go straight out.
struct GlobalTable {
  const PassParams& params;

  FK_DEVICE explicit GlobalTable(const PassParams& pass_params) : params(pass_params) {}

  FK_DEVICE void add(int slot, double sum, double count) const {
    deposit(params.pass, params.result.sums + slot, sum);
    deposit(params.pass, params.result.counts + slot, count);
  }

  FK_DEVICE void finish() const {}
};

// A block's own table. Lanes are spread over several copies of it, so that rows of one group do
// not queue for one address.
class BlockTable {
 public:
  static int64_t bytes_per_copy(const RatesParams& p) { return 2 * sizeof(double) * p.slots(); }

  FK_DEVICE explicit BlockTable(const PassParams& params)
      : params_(params),
        size_(params.p.slots() * params.copies),
        whole_counts_(params.pass == Pass::kPlain && !params.p.weights.data) {
    for (int i = thread_index(); i < 2 * size_; i += kThreads) sums()[i] = 0;
    sync_block();
  }

  FK_DEVICE void add(int slot, double sum, double count) const {
    const int entry = slot * params_.copies + (thread_index() & (params_.copies - 1));
    deposit(params_.pass, sums() + entry, sum);
    if (whole_counts_) {
      atomic_add(row_counts() + entry, 1u);
    } else {
      deposit(params_.pass, counts() + entry, count);
    }
  }

  FK_DEVICE void finish() const {
    sync_block();
    const int copies = params_.copies;
    for (int slot = thread_index(); slot < params_.p.slots(); slot += kThreads) {
      double sum = 0, count = 0;
      FK_KEEP_LOOP
      for (int turn = 0; turn < copies; ++turn) {
        const int entry = slot * copies + ((slot + turn) & (copies - 1));  // staggered over banks
        sum = combined(params_.pass, sum, sums()[entry]);
        count =
            combined(params_.pass, count, whole_counts_ ? row_counts()[entry] : counts()[entry]);
      }
      if (sum != 0 || count != 0) GlobalTable(params_).add(slot, sum, count);
    }
  }

 private:
  FK_DEVICE double* sums() const { return shared_memory<double>(); }
  FK_DEVICE double* counts() const { return sums() + size_; }
  // Shared memory adds integers in one instruction, and doubles only in a loop.
  FK_DEVICE unsigned* row_counts() const { return reinterpret_cast<unsigned*>(counts()); }

  const PassParams& params_;
  const int size_;
  const bool whole_counts_;
};

}  // namespace fk::cuda
