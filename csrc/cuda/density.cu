// Chooses the density kernels, and takes the score a strip of rows at a time.
#include "common/score.h"
#include "cuda/density.h"
#include "cuda/density_fma.cuh"
#include "cuda/density_mma.cuh"

namespace fk::cuda {

// One thread turns one row's log-densities into the score's two terms.
template <class T>
FK_KERNEL(kThreads, 1)
finish_score(const Strip strip) {
  const DensityParams& p = strip.p;
  const int64_t row = grid_thread(), pool_row = strip.first_row + row;
  if (row >= strip.rows) return;
  const bool own_posterior = !p.probs.data;
  RowScore<T> score;
  for (int64_t c = 0; c < p.classes; ++c) {
    FK_KEEP_LOOP
    for (int64_t cell = c * p.groups; cell < (c + 1) * p.groups; ++cell) {
      const T value = strip.value<T>(row, cell);
      const bool empty = static_cast<const T*>(p.log_norms)[cell] == -infinity<T>();
      // An empty cell counts only when it brings word of a NaN in the row.
      if (!empty || value != value)
        score.add_cell(value, static_cast<const T*>(p.log_priors)[cell]);
    }
    score.end_class(p.domain, own_posterior, own_posterior ? T(0) : p.probs.at<T>(pool_row, c));
  }
  static_cast<T*>(p.log_density)[pool_row] = score.log_density();
  static_cast<T*>(p.gap)[pool_row] = score.gap(p.domain, own_posterior);
}

namespace {

// Up to here a row is too short to fill the tensor-core kernel's pipeline.
constexpr int64_t kMaxFmaDims = 32;

// Enough for over a hundred blocks on each multiprocessor, and small enough for the L2 cache.
constexpr int64_t kStripBytesPerMultiprocessor = 128 * 1024;

// Never a matter of the row count, so that a row's result does not depend on the chunking.
bool on_tensor_cores(const DensityParams& p) {
  return p.dtype == DType::F32 && p.dims > kMaxFmaDims && compiled_with_tensor_cores(density_mma);
}

int64_t row_bytes(const DensityParams& p) { return p.cells() * (p.dtype == DType::F64 ? 8 : 4); }

int64_t strip_rows(const DensityParams& p) {
  const int64_t fit = multiprocessor_count() * kStripBytesPerMultiprocessor / row_bytes(p);
  return smaller(p.rows, larger<int64_t>(1, fit / kMmaRows) * kMmaRows);
}

// The packed cells are null where tensor cores are not used.
template <class T>
void fill_strip(const Strip& strip, const PackedCells& packed, void* stream) {
  const bool tensor_cores = packed.centrings != nullptr;
  if (tensor_cores) {
    launch(density_mma, strip.blocks(kMmaRows), kThreads, kStages * sizeof(Stage), stream,
           MmaParams{strip, packed});
  }
  launch(density_fma<T>, strip.blocks(kFmaRows), kThreads, sizeof(typename FmaTile<T>::Shared),
         stream, FmaParams{strip, tensor_cores});
}

template <class T>
void run(const DensityParams& p, char* scratch, void* stream) {
  PackedCells packed{};
  if (on_tensor_cores(p)) {
    packed = PackedCells(p, scratch);
    scratch += PackedCells::bytes(p);
    launch(pack_cells, p.cells() * packed.steps, kThreads, sizeof(PackShared), stream,
           PackParams{p, packed});
  }
  if (p.cell_log_densities) {
    fill_strip<T>({p, 0, p.rows, p.cell_log_densities, p.cells(), 1}, packed, stream);
    return;
  }
  const int64_t rows = strip_rows(p);
  for (int64_t first = 0; first < p.rows; first += rows) {
    const Strip strip = {p, first, smaller(rows, p.rows - first), scratch, 1, rows};
    fill_strip<T>(strip, packed, stream);
    launch(finish_score<T>, pieces(strip.rows, kThreads), kThreads, 0, stream, strip);
  }
}

}  // namespace

int64_t density_scratch_bytes(const DensityParams& p) {
  const int64_t strip = p.cell_log_densities ? 0 : strip_rows(p) * row_bytes(p);
  return strip + (on_tensor_cores(p) ? PackedCells::bytes(p) : 0);
}

void density(const DensityParams& p, void* scratch, void* stream) {
  (p.dtype == DType::F64 ? run<double> : run<float>)(p, static_cast<char*>(scratch), stream);
}

}  // namespace fk::cuda
