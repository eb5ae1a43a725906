// Sharing a fit among threads. No result depends on how many there are.
//
// Threads take whole cells where they can, and else one long run of a matrix each, since passing
// small blocks between the caches of cores takes longer than computing them.
#pragma once

#include <algorithm>
#include <type_traits>

#include "cpu/dispatch.h"

namespace fk::cpu {
namespace {

// Work is counted in a product's multiply-adds. One element of a plain loop costs about this many.
constexpr double kElementWork = 8;
constexpr double kMinThreadWork = 4e5;
constexpr double kMinSharedCellWork = 2e7;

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

// Calls run(begin, end) for one run of about equal work a thread, where item i takes work(i).
template <class Work, class Run>
void share_runs(int64_t count, const Work& work, const Threads& threads, const Run& run) {
  constexpr int64_t kStep = 8;  // a cache line of columns
  double total = 0;
  for (int64_t i = 0; threads.count > 1 && i < count; i += kStep) total += kStep * work(i);
  const int workers = workers_for(total, count / kStep, threads);
  if (workers <= 1) return run(0, count);
  const auto boundary = [&](int worker) {
    int64_t i = 0;
    for (double left = total * worker / workers; left > 0 && i < count; i += kStep) {
      left -= kStep * work(i);
    }
    return worker == workers ? count : std::min(i, count);
  };
  threads.run(workers, [&](int worker) {
    const int64_t begin = boundary(worker), end = boundary(worker + 1);
    if (begin < end) run(begin, end);
  });
}

// Calls run(row) for a plain loop over a matrix, given a length or each row's.
template <class Length, class Run>
void share_rows(int64_t rows, const Length& length, const Threads& threads, const Run& run) {
  const auto work = [&](int64_t row) {
    if constexpr (std::is_integral_v<Length>)
      return kElementWork * length;
    else
      return kElementWork * length(row);
  };
  share_runs(rows, work, threads, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) run(row);
  });
}

// Calls run(cell, threads). A cell that would keep the others waiting gets all the threads.
template <class Work, class Run>
void share_cells(int64_t cells, const Work& work, const Threads& threads, const Run& run) {
  if (cells == 1) return run(0, threads);
  double total = 0;
  for (int64_t cell = 0; cell < cells; ++cell) total += work(cell);
  const double heavy = std::max(kMinSharedCellWork, 1.2 * total / threads.count);
  for (int64_t cell = 0; cell < cells; ++cell) {
    if (work(cell) >= heavy) run(cell, threads);
  }
  share(cells, total, threads, [&](int64_t cell) {
    if (work(cell) < heavy) run(cell, kOneThread);
  });
}

}  // namespace
}  // namespace fk::cpu
