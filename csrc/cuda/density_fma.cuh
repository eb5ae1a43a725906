// Log-densities by plain multiply-adds: for float64, for few columns, for cards without the tensor
// cores that density_mma.cuh needs, and for the rows that it gives up on.
#pragma once

#include "cuda/density_cell.cuh"

namespace fk::cuda {

inline constexpr int kFmaRows = 128;

struct FmaParams {
  Strip strip;
  bool only_nan;  // leave the values that are already numbers
};

// Warp w takes 8 of a panel's outputs, and its lane l takes rows l, l + 32, l + 64 and l + 96.
template <class T>
class FmaTile {
  static constexpr int kLaneRows = kFmaRows / kWarpLanes;
  static constexpr int kWarpOutputs = 8;
  static constexpr int kPanel = kWarps * kWarpOutputs;
  static constexpr int kLines = kThreads / kStep;  // rows, or outputs, staged at once
  static constexpr int kStagedRows = kFmaRows / kLines;

 public:
  // The padding spreads a column-wise store over the banks.
  struct Shared {
    Four<T> factors[kStep][kPanel / 4 + 1];
    T centred[kStep][kFmaRows + 2];
    T squares[kWarps][kFmaRows];
  };

  FK_DEVICE FmaTile(const Strip& strip, const Cell<T>& cell)
      : strip_(strip), cell_(cell), shared_(*shared_memory<Shared>()) {}

  // Every thread takes part; thread r < kFmaRows gets the distance of row r.
  FK_DEVICE T distance() {
    int panel = 0;
    do {
      run_panel(panel);
    } while ((panel += kPanel) < cell_.outputs);

    FK_UNROLL
    for (int i = 0; i < kStagedRows; ++i)
      shared_.centred[column_][line_ + i * kLines] = diagonal_[i];
    FK_UNROLL
    for (int i = 0; i < kLaneRows; ++i)
      shared_.squares[warp_][lane_ + i * kWarpLanes] = squares_[i];
    sync_block();
    const int row = thread_index() % kFmaRows;
    T diagonal = 0, squares = 0;
    for (int column = 0; column < kStep; ++column) diagonal += shared_.centred[column][row];
    for (int warp = 0; warp < kWarps; ++warp) squares += shared_.squares[warp][row];
    return mul_add(cell_.sign(), squares, diagonal);
  }

 private:
  FK_DEVICE void run_panel(int panel) {
    T whitened[kLaneRows][kWarpOutputs] = {};
    const int first_output = panel + warp_ * kWarpOutputs;
    const int own_steps =
        first_output < cell_.outputs ? cell_.steps_before(first_output + kWarpOutputs) : 0;
    for (int step = 0; step < cell_.steps_before(panel + kPanel); ++step) {
      stage(panel, step * kStep + column_);
      sync_block();
      if (step < own_steps) multiply(whitened);
      sync_block();
    }
    FK_UNROLL
    for (int i = 0; i < kLaneRows; ++i) {
      FK_UNROLL
      for (T value : whitened[i]) squares_[i] = mul_add(value, value, squares_[i]);
    }
  }

  template <class Source>
  FK_DEVICE void read_as(int column, T (&features)[kStagedRows]) const {
    const MatrixView& matrix = strip_.p.features;
    const Source* from = static_cast<const Source*>(matrix.data) + column * matrix.column_stride;
    FK_UNROLL
    for (int i = 0; i < kStagedRows; ++i) {
      features[i] = T(from[strip_.feature_offset(first_row_ + line_ + i * kLines)]);
    }
  }

  FK_DEVICE void stage(int panel, int column) {
    T features[kStagedRows] = {};
    if (column < cell_.dims) {
      const DType dtype = strip_.p.features.dtype;
      if (dtype == DType::F16) read_as<Half>(column, features);
      if (dtype == DType::BF16) read_as<BFloat16>(column, features);
      if (dtype == DType::F32) read_as<float>(column, features);
      if (sizeof(T) == 8 && dtype == DType::F64) read_as<T>(column, features);
    }
    FK_UNROLL
    for (int i = 0; i < kPanel / kLines; ++i) {
      const int output = line_ + i * kLines;
      shared_.factors[column_][output / 4].at[output % 4] = cell_.factor(panel + output, column);
    }
    const auto mean = cell_.mean(column);
    const T weight = panel == 0 ? cell_.diagonal(column) : 0;
    FK_UNROLL
    for (int i = 0; i < kStagedRows; ++i) {
      const T centred = (features[i] - mean.high) - mean.low;
      shared_.centred[column_][line_ + i * kLines] = centred;
      // Multiplying by zero turns an infinite feature into NaN, whatever the cell.
      diagonal_[i] = mul_add(centred * weight, centred, mul_add(features[i], T(0), diagonal_[i]));
    }
  }

  FK_DEVICE void multiply(T (&whitened)[kLaneRows][kWarpOutputs]) const {
    FK_UNROLL
    for (int column = 0; column < kStep; ++column) {
      const Four<T> factors[2] = {shared_.factors[column][2 * warp_],
                                  shared_.factors[column][2 * warp_ + 1]};
      FK_UNROLL
      for (int i = 0; i < kLaneRows; ++i) {
        const T centred = shared_.centred[column][lane_ + i * kWarpLanes];
        FK_UNROLL
        for (int j = 0; j < kWarpOutputs; ++j) {
          whitened[i][j] = mul_add(centred, factors[j / 4].at[j % 4], whitened[i][j]);
        }
      }
    }
  }

  const Strip& strip_;
  const Cell<T>& cell_;
  Shared& shared_;
  const int64_t first_row_ = strip_.block_row(kFmaRows);
  const int warp_ = warp_index(), lane_ = lane_index();
  const int line_ = thread_index() / kStep, column_ = thread_index() % kStep;  // when staging
  T diagonal_[kStagedRows] = {}, squares_[kLaneRows] = {};
};

template <class T>
FK_KERNEL(kThreads, sizeof(T) == 4 ? 2 : 1)
density_fma(const FmaParams params) {
  const Strip& strip = params.strip;
  const int index = strip.block_cell();
  const int64_t row = strip.block_row(kFmaRows) + thread_index();
  bool wanted = thread_index() < kFmaRows && row < strip.rows;
  if (params.only_nan) {
    wanted = wanted && strip.value<T>(row, index) != strip.value<T>(row, index);
    if (!any_in_block(wanted)) return;
  }
  const Cell<T> cell(strip.p, index);
  const T distance = FmaTile<T>(strip, cell).distance();
  if (wanted) strip.value<T>(row, index) = cell.log_density(distance);
}

}  // namespace fk::cuda
