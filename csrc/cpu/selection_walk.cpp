// The first rows by (rounds, key, row). Most rows are ruled out by their key, or by their draw.
#include <algorithm>
#include <cmath>
#include <tuple>

#include "cpu/selection.h"

namespace fk::cpu {
namespace {

constexpr auto kEarlier = [](const Entry& a, const Entry& b) {
  return std::tie(a.rounds, a.key, a.row) < std::tie(b.rounds, b.key, b.row);
};

// Returns the last entry that is kept, or one that no row comes after while there is room.
Entry keep_first(std::vector<Entry>& entries, int64_t count) {
  if (std::ssize(entries) < count) return {INFINITY, INFINITY, INFINITY};
  std::nth_element(entries.begin(), entries.begin() + count - 1, entries.end(), kEarlier);
  entries.resize(count);
  return entries.back();
}

}  // namespace

void walk(const WalkParams& p, std::vector<Entry>& entries) {
  Entry last = keep_first(entries, p.picks);
  for (int64_t i = 0; i < p.count; ++i) {
    const double key = p.keys[i];
    if (last.rounds == 0 && key >= last.key) continue;
    const int64_t row = p.first_row + (p.rows ? p.rows[i] : i);
    const double chance = p.alpha * (p.extent > 0 ? (p.highest - key) / p.extent : 1);
    const double draw = uniform_of(p.stream, row);
    // k rounds accept a row with probability at most k times its chance.
    if (draw > (last.rounds == 0 ? 1 : last.rounds + 2) * chance) continue;
    Entry entry{0, key, double(row)};
    if (!(chance > 0)) {
      entry.rounds = INFINITY;
    } else if (draw > chance) {
      entry.rounds = std::max(std::floor(std::log(1 - draw) / std::log1p(-chance)), 1.0);
    }
    if (!kEarlier(entry, last)) continue;
    entries.push_back(entry);
    if (std::ssize(entries) / 2 >= p.picks) last = keep_first(entries, p.picks);
  }
  keep_first(entries, p.picks);
}

}  // namespace fk::cpu
