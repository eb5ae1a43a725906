// Shares tiles out among threads, and turns their log-densities into the op's outputs.
#include "common/score.h"
#include "cpu/density.h"
#include "cpu/density_tile.h"

namespace fk::cpu {
namespace {

// Waking a thread costs about as much as this many vector multiply-adds.
constexpr double kWorkPerThread = 40'000;

template <class T, int Width>
class DensityJob {
  using V = Vec<T>;
  using RowTile = Tile<T, Width>;
  static constexpr int kMaxVectors = RowTile::kMaxVectors;

 public:
  DensityJob(const DensityParams& p, const Threads& threads)
      : p_(p), threads_(threads), int16_(p, threads) {}

  void run() {
    const int64_t strips = ceil_div(p_.rows, RowTile::kStripRows);
    const int workers = int(smaller<double>(threads_.count, 1 + work(strips) / kWorkPerThread));
    if (strips < 2 * workers && strips <= kMaxStrips && workers > 1 && p_.cells() > 1) {
      share_cells(strips, workers);
    } else {
      share_rows(smaller(strips_per_tile(), ceil_div(strips, workers)), workers);
    }
  }

 private:
  double work(int64_t strips) const {
    double per_vector = 0;
    for (int64_t cell = 0; cell < p_.cells(); ++cell) {
      const double rows = p_.rank(cell) == kTriangular ? p_.dims / 2 : p_.rank(cell);
      per_vector += (rows + 4) * p_.dims + 40;
    }
    return per_vector * strips * Width;
  }

  // Enough rows to amortise reading the factors, and few enough to stay in cache.
  int64_t strips_per_tile() const {
    const int64_t strip_bytes = larger<int64_t>(p_.dims, 1) * Width * sizeof(V);
    const int64_t fewest = ceil_div(64, RowTile::kStripRows);
    return smaller<int64_t>(kMaxStrips, larger(fewest, (192 << 10) / strip_bytes));
  }

  void share_rows(int64_t strips, int workers) {
    const int64_t tile_rows = strips * RowTile::kStripRows;
    const int64_t tiles = ceil_div(p_.rows, tile_rows);
    const int64_t batch = larger<int64_t>(1, smaller<int64_t>(64, tiles / (32 * workers)));
    Tickets tickets;
    threads_.run(int(smaller<int64_t>(workers, tiles)), [&](int) {
      RowTile tile(p_, int16_, strips);
      for (int64_t first; (first = tickets.take() * batch * tile_rows) < p_.rows;) {
        const int64_t last = smaller(p_.rows, first + batch * tile_rows);
        for (; first < last; first += tile_rows) {
          const int64_t count = smaller(tile_rows, last - first);
          tile.load(first, count);
          tile.prefetch(first + count, smaller(tile_rows, last - first - count));
          write(tile, first, count, [&](int64_t cell, V* out) { tile.log_densities(cell, out); });
        }
      }
    });
  }

  // For too few rows to keep the threads busy.
  void share_cells(int64_t strips, int workers) {
    const int64_t vectors = strips * Width;
    const int64_t batch = ceil_div(p_.cells(), 8 * workers);
    const Scratch<V> results(p_.cells() * vectors);
    RowTile own(p_, int16_, strips);
    Tickets tickets;
    threads_.run(workers, [&](int worker) {
      RowTile other(p_, int16_, worker ? strips : 0);
      RowTile& tile = worker ? other : own;
      tile.load(0, p_.rows);
      for (int64_t first; (first = tickets.take() * batch) < p_.cells();) {
        for (int64_t cell = first; cell < smaller(first + batch, p_.cells()); ++cell) {
          tile.log_densities(cell, &results[cell * vectors]);
        }
      }
    });
    write(own, 0, p_.rows, [&](int64_t cell, V* out) {
      memcpy(out, &results[cell * vectors], vectors * sizeof(V));
    });
  }

  template <class Source>
  void write(const RowTile& tile, int64_t first, int64_t count, const Source& source) const {
    if (p_.cell_log_densities) {
      write_log_densities(first, count, source);
    } else {
      write_scores(tile, first, count, source);
    }
  }

  template <class Source>
  void write_log_densities(int64_t first, int64_t count, const Source& source) const {
    const int64_t cells = p_.cells();
    T* out = static_cast<T*>(p_.cell_log_densities) + first * cells;
    // A cache line of cells at a time, so that each line of the output is written once.
    constexpr int64_t kBlock = 64 / sizeof(T);
    V block[kBlock][kMaxVectors];
    for (int64_t cell = 0; cell < cells; cell += kBlock) {
      const int64_t size = smaller(kBlock, cells - cell);
      for (int64_t k = 0; k < size; ++k) source(cell + k, block[k]);
      for (int64_t k = 0; k < size; ++k) {
        const T* from = reinterpret_cast<const T*>(block[k]);
        for (int64_t row = 0; row < count; ++row) out[row * cells + cell + k] = from[row];
      }
    }
  }

  template <class Source>
  void write_scores(const RowTile& tile, int64_t first, int64_t count, const Source& source) const {
    const int64_t vectors = tile.vectors();
    const Domain domain = p_.domain;
    const bool own_posterior = !p_.probs.data;
    RowScore<V> scores[kMaxVectors];
    V values[kMaxVectors], probabilities[kMaxVectors] = {};
    for (int64_t v = 0; v < vectors; ++v) scores[v].poison = tile.poison(v);
    for (int64_t c = 0; c < p_.classes; ++c) {
      for (int64_t cell = c * p_.groups; cell < (c + 1) * p_.groups; ++cell) {
        if (static_cast<const T*>(p_.log_norms)[cell] == -infinity<T>()) continue;
        source(cell, values);
        const T log_prior = static_cast<const T*>(p_.log_priors)[cell];
        for (int64_t v = 0; v < vectors; ++v) scores[v].add_cell(values[v], log_prior);
      }
      if (!own_posterior) {
        const MatrixView& probs = p_.probs;
        convert_reals(probs.data, probs.dtype, first * probs.row_stride + c * probs.column_stride,
                      probs.row_stride, count, reinterpret_cast<T*>(probabilities));
      }
      for (int64_t v = 0; v < vectors; ++v) {
        scores[v].end_class(domain, own_posterior, probabilities[v]);
      }
    }
    for (int64_t v = 0; v < vectors; ++v) values[v] = scores[v].log_density();
    memcpy(static_cast<T*>(p_.log_density) + first, values, count * sizeof(T));
    for (int64_t v = 0; v < vectors; ++v) values[v] = scores[v].gap(domain, own_posterior);
    memcpy(static_cast<T*>(p_.gap) + first, values, count * sizeof(T));
  }

  const DensityParams& p_;
  const Threads& threads_;
  const Int16Factors int16_;
};

template <class T>
void run(const DensityParams& p, const Threads& threads) {
  if (p.rows <= kWidth / 2 * kLanes<T>) {
    DensityJob<T, 1>(p, threads).run();
  } else {
    DensityJob<T, kWidth>(p, threads).run();
  }
}

}  // namespace

void FK_ISA::density(const DensityParams& params, const Threads& threads) {
  (params.dtype == DType::F64 ? run<double> : run<float>)(params, threads);
}

}  // namespace fk::cpu
