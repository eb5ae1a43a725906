// Sharing a fit among threads. No result depends on how many there are.
#pragma once

#include <algorithm>

#include "cpu/dispatch.h"

namespace fk::cpu {
namespace {

// Work is counted in a product's multiply-adds. One element of a plain loop costs about this many.
constexpr double kElementWork = 8;
constexpr double kMinThreadWork = 1e5;
constexpr double kMinSharedCellWork = 8e6;

constexpr Threads kOneThread = {1, nullptr};

inline int workers_for(double work, int64_t tasks, const Threads& threads) {
  return int(std::min({work / kMinThreadWork, double(tasks), double(threads.count)}));
}

// Calls run(0) to run(tasks - 1), which are `work` in all.
template <class Run>
void share(int64_t tasks, double work, const Threads& threads, const Run& run) {
  const int workers = workers_for(work, tasks, threads);
  if (workers <= 1) {
    for (int64_t task = 0; task < tasks; ++task) run(task);
    return;
  }
  const int64_t batch = 1 + tasks / (16 * workers);
  Tickets tickets;
  threads.run(workers, [&](int) {
    for (int64_t first; (first = batch * tickets.take()) < tasks;) {
      for (int64_t task = first; task < std::min(first + batch, tasks); ++task) run(task);
    }
  });
}

// For a plain loop over a (rows, columns) matrix.
template <class Run>
void share_rows(int64_t rows, int64_t columns, const Threads& threads, const Run& run) {
  share(rows, kElementWork * rows * columns, threads, run);
}

// Calls run(cell, threads). A cell that would keep the others waiting gets all the threads.
template <class Work, class Run>
void share_cells(int64_t cells, const Work& work, const Threads& threads, const Run& run) {
  if (cells == 1) return run(0, threads);
  double total = 0;
  for (int64_t cell = 0; cell < cells; ++cell) total += work(cell);
  const double heavy = std::max(kMinSharedCellWork, 0.65 * total / threads.count);
  for (int64_t cell = 0; cell < cells; ++cell) {
    if (work(cell) >= heavy) run(cell, threads);
  }
  share(cells, total, threads, [&](int64_t cell) {
    if (work(cell) < heavy) run(cell, kOneThread);
  });
}

}  // namespace
}  // namespace fk::cpu
