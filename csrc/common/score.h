// The score's last step: one row's cell log-densities, class by class, to its two terms.
#pragma once

#include "common/density.h"
#include "common/math.h"

namespace fk {

// A sum of exponentials, held as sum * exp(top).
template <class V>
struct ExpSum {
  V top = -infinity<V>();
  V sum = V{};
  bool empty = true;

  struct Scales {
    V kept, added;
  };

  // Adds weight * exp(exponent), and returns what the old sum and the weight were multiplied by.
  FK_INLINE Scales add(V exponent, V weight) {
    const V new_top = larger(exponent, top);
    const V ratio = empty ? V{} : exp_nonpositive(smaller(exponent, top) - new_top);
    empty = false;
    const V one = splat<V>(1);
    const Scales scales = {exponent > top ? ratio : one, exponent > top ? one : ratio};
    sum = mul_add(sum, scales.kept, weight * scales.added);
    top = new_top;
    return scales;
  }

  // Weights are at least 1, so the sum is too unless nothing finite was added.
  FK_INLINE V log() const { return top + log_positive(larger(sum, splat<V>(1))); }
};

// V is one row, or a vector of rows. For each class call add_cell on its fitted cells, then
// end_class. `probability` is ignored when `own_posterior` is set.
template <class V>
struct RowScore {
  V poison = V{};  // 0, or NaN once the row has met something that is not finite
  ExpSum<V> total, in_class, density_gap;
  V highest = -infinity<V>(), lowest = infinity<V>();
  V weighted_gap = V{};

  FK_INLINE void add_cell(V log_density, ScalarOf<V> log_prior) {
    poison = mul_add(log_density, V{}, poison);
    if (!(log_prior < infinity<ScalarOf<V>>())) poison = not_a_number<V>();
    in_class.add(log_density + log_prior, splat<V>(1));
    highest = larger(log_density, highest);
    lowest = smaller(log_density, lowest);
  }

  // Of the open class: between its extreme log-densities, and the log of that between densities.
  FK_INLINE V spread() const { return highest > lowest ? highest - lowest : V{}; }
  FK_INLINE V log_spread() const {
    return highest + log_any(splat<V>(1) - exp_nonpositive(-spread()));
  }

  FK_INLINE void end_class(Domain domain, bool own_posterior, V probability) {
    const auto scales = total.add(in_class.top, in_class.sum);
    if (!own_posterior) {  // a negative probability is probably a logit
      poison = probability < V{} ? not_a_number<V>() : mul_add(probability, V{}, poison);
    }
    if (domain == Domain::Density) {
      const V log_weight = own_posterior ? in_class.log() : log_any(probability);
      density_gap.add(log_weight + log_spread(), splat<V>(1));
    } else if (own_posterior) {
      weighted_gap = mul_add(weighted_gap, scales.kept, in_class.sum * scales.added * spread());
    } else {
      weighted_gap = mul_add(probability, spread(), weighted_gap);
    }
    in_class = ExpSum<V>{};
    highest = -infinity<V>();
    lowest = infinity<V>();
  }

  FK_INLINE V log_density() const { return total.log() + poison; }

  FK_INLINE V gap(Domain domain, bool own_posterior) const {
    if (domain == Domain::Density) {
      const V log_gap = density_gap.log();
      if (!own_posterior) return log_gap + poison;
      return (total.top > -infinity<V>() ? log_gap - total.log() : log_gap) + poison;
    }
    return (own_posterior ? weighted_gap / larger(total.sum, splat<V>(1)) : weighted_gap) + poison;
  }
};

}  // namespace fk
