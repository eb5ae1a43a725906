// Float32 log-densities on tensor cores. A block takes 256 rows and one cell. Each warp holds 32
// whitened rows by a panel of 128 outputs in registers, squares and sums them there, and goes on
// to the next panel. A row whose operands overflow gets NaN, for density_fma.cuh to redo.
#pragma once

#include "cuda/density_stages.cuh"

namespace fk::cuda {

#if FK_TENSOR_CORES

// kSplit takes three products for float32 accuracy, rather than one.
template <bool kSplit>
class MmaTile {
  static constexpr int kRowTiles = kThreadRows / 2;
  static constexpr int kGroupTiles = kGroup / 8;
  using GroupSums = float[kRowTiles][kGroupTiles][4];
  using RowOperands = uint32_t[kRowTiles][4];

 public:
  FK_DEVICE MmaTile(const MmaParams& params, const Cell<float>& cell)
      : strip_(params.strip), cell_(cell), stager_(params, cell) {}

  FK_DEVICE void run() {
    for (Cursor cursor; !cursor.done(cell_);) {
      stager_.with_next_stage([&](const Stage& stage) { step(stage, cursor); });
      if (cursor.advance(cell_)) end_panel();
    }
    write();
  }

 private:
  FK_DEVICE void step(const Stage& stage, const Cursor& cursor) {
    Four<float> rows[kThreadRows];
    centre(stage, rows);
    if (cursor.panel == 0 && !cell_.triangular) add_diagonal(stage, rows);
    RowOperands high, low;
    FK_UNROLL
    for (int i = 0; i < kThreadRows; ++i) {
      FK_UNROLL
      for (int k = 0; k < 4; k += 2) {
        const float first = rows[i].at[k], second = rows[i].at[k + 1];
        high[i / 2][i % 2 + k] = pack_halves(first, second);
        if (kSplit) low[i / 2][i % 2 + k] = low_halves(first, second, high[i / 2][i % 2 + k]);
      }
    }
    // Away from the diagonal there are no branches, so a group's loads hide behind another's work.
    if (cursor.needs(cell_, 0) && cursor.needs(cell_, kPanelGroups - 1)) {
      FK_UNROLL
      for (int g = 0; g < kPanelGroups; ++g) {
        multiply(whitened_[g], high, low, stage.factors[g]);
      }
      return;
    }
    FK_UNROLL
    for (int g = 0; g < kPanelGroups; ++g) {
      if (cursor.needs(cell_, g)) multiply(whitened_[g], high, low, stage.factors[g]);
    }
  }

  FK_DEVICE void centre(const Stage& stage, Four<float> (&rows)[kThreadRows]) const {
    const Four<float> mean = stage.centring.mean[quad()], scale = stage.centring.scale[quad()];
    const Four<float> offset = stage.centring.offset[quad()];
    stager_.read_features(stage, rows);
    FK_UNROLL
    for (Four<float>& row : rows) {
      FK_UNROLL
      for (int k = 0; k < 4; ++k) {
        row.at[k] = mul_add(row.at[k] - mean.at[k], scale.at[k], offset.at[k]);
      }
    }
  }

  FK_DEVICE void add_diagonal(const Stage& stage, const Four<float> (&rows)[kThreadRows]) {
    const Four<float> diagonal = stage.centring.diagonal[quad()];
    FK_UNROLL
    for (int i = 0; i < kThreadRows; ++i) {
      float sum = 0;
      FK_UNROLL
      for (int k = 0; k < 4; ++k) sum = mul_add(rows[i].at[k] * diagonal.at[k], rows[i].at[k], sum);
      distances_[i] += sum;
    }
  }

  static FK_DEVICE void multiply(GroupSums& sums, const RowOperands& high, const RowOperands& low,
                                 const FactorBlock& block) {
    const int lane = lane_index();
    const Four<uint32_t> factor_high[2] = {block.high[0][lane], block.high[1][lane]};
    if constexpr (!kSplit) {
      add_product(sums, high, factor_high);
    } else {
      // Tensor cores truncate their sums. Over a whole row that bias would add up, so each step
      // starts from zero, small terms first, and joins the total by a rounded addition.
      const Four<uint32_t> factor_low[2] = {block.low[0][lane], block.low[1][lane]};
      GroupSums fresh = {};
      add_product(fresh, low, factor_high);
      add_product(fresh, high, factor_low);
      add_product(fresh, high, factor_high);
      for_each_sum([&](int m, int n, int i) { sums[m][n][i] += fresh[m][n][i]; });
    }
  }

  static FK_DEVICE void add_product(GroupSums& sums, const RowOperands& rows,
                                    const Four<uint32_t> (&factor)[2]) {
    FK_UNROLL
    for (int n = 0; n < kGroupTiles; ++n) {
      const uint32_t (&words)[4] = factor[n / 2].at;
      FK_UNROLL
      for (int m = 0; m < kRowTiles; ++m) {
        mma(sums[m][n], rows[m], words[n % 2 * 2], words[n % 2 * 2 + 1]);
      }
    }
  }

  template <class Action>
  static FK_DEVICE void for_each_sum(Action action) {
    FK_UNROLL
    for (int k = 0; k < kRowTiles * kGroupTiles * 4; ++k) {
      action(k / 4 / kGroupTiles, k / 4 % kGroupTiles, k % 4);
    }
  }

  FK_DEVICE void end_panel() {
    float squares[kThreadRows] = {};
    FK_UNROLL
    for (int g = 0; g < kPanelGroups; ++g) {
      for_each_sum([&](int m, int n, int i) {
        float &value = whitened_[g][m][n][i], &total = squares[2 * m + i / 2];
        total = mul_add(value, value, total);
        value = 0;
      });
    }
    const float weight = cell_.sign() / (kFactorPeak * kFactorPeak);
    FK_UNROLL
    for (int i = 0; i < kThreadRows; ++i)
      distances_[i] = mul_add(squares[i], weight, distances_[i]);
  }

  // Four lanes share four rows, and write one each.
  FK_DEVICE void write() {
    float distance = 0;
    FK_UNROLL
    for (int i = 0; i < kThreadRows; ++i) {
      float total = distances_[i] + shuffle_xor(distances_[i], 1);
      total += shuffle_xor(total, 2);
      if (i == quad()) distance = total;
    }
    const int64_t row = strip_.block_row(kMmaRows) + thread_row(quad());
    if (row >= strip_.rows) return;
    const bool finite = fabsf(distance) < infinity<float>();
    strip_.value<float>(row, cell_.index) = finite ? cell_.log_density(distance) : NAN;
  }

  const Strip& strip_;
  const Cell<float>& cell_;
  Stager<kSplit> stager_;
  GroupSums whitened_[kPanelGroups] = {};
  float distances_[kThreadRows] = {};
};

#endif

FK_KERNEL(kThreads, 1) density_mma([[maybe_unused]] const MmaParams params) {
#if FK_TENSOR_CORES
  const DensityParams& p = params.strip.p;
  const Cell<float> cell(p, params.strip.block_cell());
  if (p.fast && p.fast[cell.index]) {
    MmaTile<false>(params, cell).run();
  } else {
    MmaTile<true>(params, cell).run();
  }
#endif
}

}  // namespace fk::cuda
