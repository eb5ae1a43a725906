// Adding rows to a table that no cache holds. The rows are first sorted into buckets of
// neighbouring slots, and each bucket is then added up in the L2 cache, in the rows' own order.
#pragma once

#include "cpu/rates_block.h"

namespace fk::cpu {
namespace {

constexpr uint32_t kBucketGroups = 1 << 12, kBucketSlots = kBucketGroups * kRateColumns;
constexpr int kRunRows = 1 << 14;

template <class T, bool Weighted>
struct Record {
  static constexpr double weight = 1;
  uint32_t slot;
  T value;
};

template <class T>
struct Record<T, true> {
  uint32_t slot;
  T value;
  double weight;
};

// A run of rows as they come. An invalid row is left out.
template <class T, bool Weighted>
struct Run {
  Record<T, Weighted>* records;
  int count = 0;

  void append(const Block<T>& block, int32_t invalid) {
    Record<T, Weighted>* next = records + count;
    for (int i = 0, n = block.count; i < n; ++i) {
      next->slot = block.slots[i];
      next->value = block.values[i];
      if constexpr (Weighted) next->weight = block.weights[i];
      next += block.slots[i] != invalid;
    }
    count = int(next - records);
  }
};

// Holds `runs` runs, each sorted by bucket.
template <class T, bool Weighted>
class Buckets {
 public:
  const int64_t count;

  Buckets(int64_t slots, int64_t runs)
      : count(ceil_div(slots, kBucketSlots)), records_(runs * kRunRows), ends_(runs * count) {}

  void sort(const Run<T, Weighted>& run, int64_t number) const {
    uint16_t* ends = &ends_[number * count];
    memset(ends, 0, count * sizeof(*ends));
    for (int i = 0; i < run.count; ++i) ++ends[run.records[i].slot / kBucketSlots];
    for (int bucket = 0, start = 0; bucket < count; ++bucket) {
      const int size = ends[bucket];
      ends[bucket] = uint16_t(start);
      start += size;
    }
    Record<T, Weighted>* sorted = &records_[number * kRunRows];
    for (int i = 0; i < run.count; ++i) {
      sorted[ends[run.records[i].slot / kBucketSlots]++] = run.records[i];
    }
  }

  void add(int64_t bucket, int64_t runs, double* sums, double* counts) const {
    for (int64_t run = 0; run < runs; ++run) {
      const uint16_t* end = &ends_[run * count + bucket];
      const Record<T, Weighted>* records = &records_[run * kRunRows];
      const int first = bucket ? end[-1] : 0;
      // The bucket lies at about the same place in each run.
      for (int line = 0; line < 4; ++line) {
        prefetch(records + first, 2 * kRunRows * sizeof(*records) + 64 * line);
      }
      for (int i = first; i < *end; ++i) {
        sums[records[i].slot] += records[i].weight * records[i].value;
        counts[records[i].slot] += records[i].weight;
      }
    }
  }

 private:
  Scratch<Record<T, Weighted>> records_;
  Scratch<uint16_t> ends_;
};

}  // namespace
}  // namespace fk::cpu
