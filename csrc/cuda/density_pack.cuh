// Rewrites the cells, once a call, in the form that the tensor cores read.
//
// A float32 is split into two float16, which keep 22 bits but have little range. So each column of
// a factor is scaled by a power of two to peak near 2^14, and the same column of the centred rows
// by that column's former peak. A row is then measured in the cell's own standard deviations:
// underflow costs nothing next to d + q, and only a row some 65,000 of them away overflows.
#pragma once

#include "cuda/density_cell.cuh"

namespace fk::cuda {

inline constexpr int kGroup = 32;  // factor rows that are multiplied, or skipped, together
inline constexpr float kFactorPeak = 0x1p14f;

// One group by one step, as B operands of four mma tiles: [pair of tiles][lane].
// A sum's order is free, so lane 4 g + t holds columns 4 t to 4 t + 3 rather than the mma's own
// 2 t, 2 t + 1, 2 t + 8 and 2 t + 9, and can fetch the same four of a feature row in one copy.
struct FactorBlock {
  Four<uint32_t> high[2][kWarpLanes], low[2][kWarpLanes];
};

// For one step: x = (z - mean) scale + offset, and the diagonal that goes with that x.
struct Centring {
  Four<float> mean[4], scale[4], offset[4], diagonal[4];
};

struct PackedCells {
  Centring* centrings;   // (cells, steps)
  FactorBlock* factors;  // (cells, steps, groups); blocks that do not count are left unwritten
  int steps, groups;

  PackedCells() = default;
  PackedCells(const DensityParams& p, void* memory)
      : centrings(static_cast<Centring*>(memory)),
        steps(pieces(int(p.dims), kStep)),
        groups(pieces(int(p.factor_rows), kGroup)) {
    factors = reinterpret_cast<FactorBlock*>(centrings + p.cells() * steps);
  }

  static int64_t bytes(const DensityParams& p) {
    const int64_t per_step = sizeof(Centring) + pieces(p.factor_rows, kGroup) * sizeof(FactorBlock);
    return p.cells() * pieces(p.dims, kStep) * per_step;
  }

  FK_DEVICE Centring& centring(int64_t cell, int step) const {
    return centrings[cell * steps + step];
  }
  FK_DEVICE FactorBlock& factor(int64_t cell, int step, int group) const {
    return factors[(cell * steps + step) * groups + group];
  }
};

// The groups before this one are zero throughout the step.
FK_DEVICE int first_group(const Cell<float>& cell, int step) {
  return cell.triangular ? unsigned(step) / (kGroup / kStep) : 0;
}

// What is left of two values once `high`, their nearest float16, is taken away.
FK_DEVICE uint32_t low_halves(float first, float second, uint32_t high) {
  return pack_halves(first - unpack_half(high, 0), second - unpack_half(high, 1));
}

struct PackParams {
  DensityParams p;
  PackedCells packed;
};

struct PackShared {
  float peaks[kThreads / kStep][kStep];
  float multipliers[kStep];
};

// Returns the column's scale.
FK_DEVICE float write_centring(const Cell<float>& cell, int column, float peak, Centring& out) {
  const float diagonal = cell.diagonal(column);
  const float size = larger(sqrtf(fabsf(diagonal)), peak);
  const float scale = binade(smaller(larger(size, 0x1p-100f), 0x1p100f));
  const auto mean = cell.mean(column);
  const int quad = column % kStep / 4, i = column % 4;
  out.mean[quad].at[i] = mean.high;
  out.scale[quad].at[i] = cell.in_use ? scale : 0;
  out.offset[quad].at[i] = -mean.low * scale;
  out.diagonal[quad].at[i] = diagonal / scale / scale;
  return scale;
}

// One block packs one step of one cell.
FK_KERNEL(kThreads, 1) pack_cells(const PackParams params) {
  constexpr int kLines = kThreads / kStep;
  const PackedCells& packed = params.packed;
  const Cell<float> cell(params.p, block_index() / packed.steps);
  const int step = block_index() % packed.steps, first_column = step * kStep;
  const int thread = thread_index(), line = thread / kStep, column = thread % kStep;
  PackShared& shared = *shared_memory<PackShared>();

  float peak = 0;
  for (int output = first_group(cell, step) * kGroup + line; output < cell.outputs;
       output += kLines) {
    peak = larger(fabsf(cell.factor(output, first_column + column)), peak);
  }
  shared.peaks[line][column] = peak;
  sync_block();
  if (line == 0) {
    for (int other = 1; other < kLines; ++other) peak = larger(shared.peaks[other][column], peak);
    Centring& centring = packed.centring(cell.index, step);
    shared.multipliers[column] =
        kFactorPeak / write_centring(cell, first_column + column, peak, centring);
  }
  sync_block();

  const int lane = lane_index(), pair = warp_index() % 2;
  for (int group = first_group(cell, step) + warp_index() / 2; group * kGroup < cell.outputs;
       group += kWarps / 2) {
    Four<uint32_t> high, low;
    FK_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int output = group * kGroup + 8 * (2 * pair + i / 2) + lane / 4;
      const int k = 4 * (lane % 4) + 2 * (i % 2);
      const float first = cell.factor(output, first_column + k) * shared.multipliers[k];
      const float second = cell.factor(output, first_column + k + 1) * shared.multipliers[k + 1];
      high.at[i] = pack_halves(first, second);
      low.at[i] = low_halves(first, second, high.at[i]);
    }
    FactorBlock& block = packed.factor(cell.index, step, group);
    block.high[pair][lane] = high;
    block.low[pair][lane] = low;
  }
}

}  // namespace fk::cuda
