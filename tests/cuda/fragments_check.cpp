// Prints how many fragment positions of the mma twin agree with CuTe's, and how many there are.
#include <cstdio>
#include <cute/atom/mma_traits_sm80.hpp>

#include "twins/fragments.h"

int main() {
  using Traits = cute::MMA_Traits<cute::SM80_16x8x16_F32F16F16F32_TN>;
  int agreed = 0, total = 0;
  // CuTe maps (lane, value) to a column-major offset in A (M, K), B (N, K) and C (M, N).
  const auto compare = [&](auto layout, auto position, int row_stride, int column_stride) {
    for (int lane = 0; lane < cute::size<0>(layout); ++lane) {
      for (int value = 0; value < cute::size<1>(layout); ++value, ++total) {
        const auto [row, column] = position(lane, value);
        agreed += layout(lane, value) == row * row_stride + column * column_stride;
      }
    }
  };
  compare(Traits::ALayout{}, twin::a_position, 1, 16);
  compare(Traits::BLayout{}, twin::b_position, 8, 1);
  compare(Traits::CLayout{}, twin::c_position, 1, 16);
  std::printf("%d of %d\n", agreed, total);
}
