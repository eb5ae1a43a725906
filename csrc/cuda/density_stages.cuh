// The ring of shared-memory stages that asynchronous copies keep filled for density_mma.cuh.
#pragma once

#include "cuda/density_pack.cuh"

namespace fk::cuda {

inline constexpr int kThreadRows = 4;  // lane 4 g + t holds rows g, g + 8, g + 16 and g + 24
inline constexpr int kWarpRows = 8 * kThreadRows;
inline constexpr int kMmaRows = kWarps * kWarpRows;
inline constexpr int kPanelGroups = 4;
inline constexpr int kPanel = kPanelGroups * kGroup;
inline constexpr int kStages = 4;  // 97 KB; some cards grant a block no more than 99

// One step. Lanes read consecutive 16-byte slots or the same one, so there are no bank conflicts.
struct Stage {
  Four<uint32_t> features[kThreadRows][kThreads];  // each thread reads only what it copied
  FactorBlock factors[kPanelGroups];
  Centring centring;
};

struct MmaParams {
  Strip strip;
  PackedCells packed;
};

FK_DEVICE int quad() { return thread_index() & 3; }
FK_DEVICE int warp_row() { return warp_index() * kWarpRows; }
FK_DEVICE int thread_row(int i) { return warp_row() + lane_index() / 4 + 8 * i; }

// A walk through a cell's factor: panel by panel, and in each, the steps that are not all zero.
struct Cursor {
  int panel = 0, step = 0;

  FK_DEVICE bool done(const Cell<float>& cell) const {
    return panel > 0 && panel * kPanel >= cell.outputs;
  }

  // Returns whether that ended a panel.
  FK_DEVICE bool advance(const Cell<float>& cell) {
    if (++step < cell.steps_before((panel + 1) * kPanel)) return false;
    step = 0;
    ++panel;
    return true;
  }

  FK_DEVICE bool needs(const Cell<float>& cell, int panel_group) const {
    const int group = panel * kPanelGroups + panel_group;
    return group >= first_group(cell, step) && group * kGroup < cell.outputs;
  }
};

#if FK_TENSOR_CORES

// Without kSplit the factors' low halves are not fetched.
template <bool kSplit>
class Stager {
 public:
  FK_DEVICE Stager(const MmaParams& params, const Cell<float>& cell)
      : features_(params.strip.p.features), packed_(params.packed), cell_(cell) {
    const Strip& strip = params.strip;
    const int64_t first_row = strip.block_row(kMmaRows);
    const int size = features_.dtype == DType::F32 ? 4 : 2;
    const bool wide = features_.column_stride == 1 && features_.row_stride % 4 == 0 &&
                      (reinterpret_cast<uintptr_t>(features_.data) & (4 * size - 1)) == 0;
    wide_steps_ = wide ? cell.dims / kStep : 0;
    rows_left_ = int(smaller<int64_t>(strip.rows - first_row, kMmaRows)) - thread_row(0);
    first_row_ = static_cast<const char*>(features_.data) +
                 strip.feature_offset(first_row + thread_row(0)) * size;
    FK_KEEP_LOOP
    for (int ahead = 0; ahead < kStages - 1; ++ahead) fetch();
  }

  // Calls use(stage) on the next stage, and refills the one that was in use until now.
  template <class Use>
  FK_DEVICE void with_next_stage(Use use) {
    wait_copies<kStages - 2>();
    sync_block();
    const Stage& stage = shared_memory<Stage>()[(slot_ + 1) % kStages];
    // Warps w and w + 4 share a tensor core: one of them feeds it while the other issues copies.
    const bool fetch_first = thread_index() < kThreads / 2;
    if (fetch_first) fetch();
    // A warp past the end of the strip only helps to copy.
    if (rows_left_ + lane_index() / 4 > 0) use(stage);
    if (!fetch_first) fetch();
  }

  // This thread's four columns of each of its rows.
  FK_DEVICE void read_features(const Stage& stage, Four<float> (&rows)[kThreadRows]) const {
    const auto read = [&](auto element) {
      FK_UNROLL
      for (int i = 0; i < kThreadRows; ++i) {
        const Four<uint32_t> words = stage.features[i][thread_index()];
        FK_UNROLL
        for (int k = 0; k < 4; ++k) rows[i].at[k] = element(words.at, k);
      }
    };
    if (features_.dtype == DType::F32) {
      read([](const uint32_t* words, int k) { return bit_cast<float>(words[k]); });
    } else if (features_.dtype == DType::F16) {
      read([](const uint32_t* words, int k) { return unpack_half(words[k / 2], k % 2); });
    } else {
      read([](const uint32_t* words, int k) {
        return float(BFloat16{uint16_t(words[k / 2] >> k % 2 * 16)});
      });
    }
  }

 private:
  FK_DEVICE void fetch() {
    if (!cursor_.done(cell_)) {
      Stage& stage = shared_memory<Stage>()[slot_];
      copy_features(stage);
      copy_cell(stage);
      cursor_.advance(cell_);
    }
    commit_copies();
    slot_ = (slot_ + 1) % kStages;
  }

  // Two warps copy each group.
  FK_DEVICE void copy_cell(Stage& stage) {
    const unsigned thread = thread_index(), group = thread / 64, piece = thread % 64;
    if (cursor_.step == 0) {
      factor_ = &packed_.factor(cell_.index, 0, cursor_.panel * kPanelGroups + group);
      centring_ = &packed_.centring(cell_.index, 0);
    }
    if (cursor_.needs(cell_, group)) {
      copy_piece(stage.factors[group].high, factor_->high, piece);
      if (kSplit) copy_piece(stage.factors[group].low, factor_->low, piece);
    }
    if (thread < sizeof(Centring) / 16) copy_piece(&stage.centring, centring_, thread);
    factor_ += packed_.groups;
    ++centring_;
  }

  static FK_DEVICE void copy_piece(void* to, const void* from, unsigned piece) {
    copy_async<16>(static_cast<char*>(to) + 16 * piece,
                   static_cast<const char*>(from) + 16 * piece);
  }

  FK_DEVICE void copy_features(Stage& stage) const {
    const int column = cursor_.step * kStep + 4 * quad();
    const bool floats = features_.dtype == DType::F32;
    if (cursor_.step < wide_steps_) {
      floats ? copy_wide<float>(stage, column) : copy_wide<uint16_t>(stage, column);
    } else {
      floats ? copy_single_floats(stage, column) : copy_single_halves(stage, column);
    }
  }

  // Rows past the end are not fetched. What stands in their slots never reaches another row.
  template <class Element, class Copy>
  FK_DEVICE void for_each_row(Stage& stage, Copy copy) const {
    FK_UNROLL
    for (int i = 0; i < kThreadRows; ++i) {
      const auto* row = reinterpret_cast<const Element*>(first_row_) + 8 * i * features_.row_stride;
      if (8 * i < rows_left_) copy(stage.features[i][thread_index()], row);
    }
  }

  template <class Element>
  FK_DEVICE void copy_wide(Stage& stage, unsigned column) const {
    for_each_row<Element>(stage, [&](Four<uint32_t>& slot, const Element* row) {
      copy_async<4 * sizeof(Element)>(&slot, row + column);
    });
  }

  // Columns past the end become zeros, and even their addresses stay inside the row.
  FK_DEVICE int64_t column_offset(int column) const {
    return smaller(column, cell_.dims - 1) * features_.column_stride;
  }

  FK_DEVICE void copy_single_floats(Stage& stage, int column) const {
    FK_KEEP_LOOP
    for (int k = 0; k < 4; ++k) {
      for_each_row<float>(stage, [&](Four<uint32_t>& slot, const float* row) {
        copy_async<4>(&slot.at[k], row + column_offset(column + k), column + k < cell_.dims);
      });
    }
  }

  // No asynchronous copy is as small as two bytes.
  FK_DEVICE void copy_single_halves(Stage& stage, int column) const {
    for_each_row<uint16_t>(stage, [&](Four<uint32_t>& slot, const uint16_t* row) {
      uint32_t bits[4];
      FK_UNROLL
      for (int k = 0; k < 4; ++k) {
        bits[k] = row[column_offset(column + k)] & (column + k < cell_.dims ? 0xffff : 0);
      }
      slot.at[0] = bits[0] | bits[1] << 16;
      slot.at[1] = bits[2] | bits[3] << 16;
    });
  }

  const MatrixView& features_;
  const PackedCells& packed_;
  const Cell<float>& cell_;
  const char* first_row_;
  int rows_left_;  // in the tile, from this thread's first row on
  const FactorBlock* factor_ = nullptr;
  const Centring* centring_ = nullptr;
  int wide_steps_;  // these come four columns to a copy
  Cursor cursor_;
  unsigned slot_ = 0;  // the stage to fill next
};

#endif

}  // namespace fk::cuda
