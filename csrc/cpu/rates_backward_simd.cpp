// The gradient of the sums by the logits: a table look-up times the sigmoid's slope.
#include "cpu/rates_block.h"

namespace fk::cpu {
namespace {

constexpr int64_t kTicketRows = 16384;

// Both round to nearest, ties to even.
FK_INLINE uint16_t bfloat16_bits(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value);
  return value == value ? uint16_t((bits + 0x7fff + (bits >> 16 & 1)) >> 16) : 0x7fc0;
}

FK_INLINE uint16_t half_bits(float value) {
  const uint32_t sign = bit_cast<uint32_t>(value) & 0x80000000;
  const uint32_t bits = bit_cast<uint32_t>(value) ^ sign;
  // Beside 0.5, a float's last place is a half's smallest subnormal.
  const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(bits) + 0.5f) - 0x3f000000;
  const uint32_t normal = (bits - (112u << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  const uint32_t finite = bits < 113u << 23 ? subnormal : smaller(normal, 0x7c00u);
  return uint16_t((bits > 0x7f800000 ? 0x7e00 : finite) | sign >> 16);
}

void write_narrow(const float* values, int count, DType dtype, uint16_t* __restrict to) {
  int i = 0;
  if (dtype == DType::BF16) {
    for (; i < count; ++i) to[i] = bfloat16_bits(values[i]);
  }
#ifdef __F16C__
  for (; i + 8 <= count; i += 8) {
    store(to + i, _mm256_cvtps_ph(load<__m256>(values + i), _MM_FROUND_TO_NEAREST_INT));
  }
#endif
  for (; i < count; ++i) to[i] = half_bits(values[i]);
}

template <class To, class From>
FK_INLINE Vec<To> load_as(const From* from) {
  Vec<From, kLanes<To> * sizeof(From)> values;
  memcpy(&values, from, sizeof(values));
  return __builtin_convertvector(values, Vec<To>);
}

// `table` has an entry for the invalid slot too.
template <class T>
void differentiate(const RatesParams& p, const T* table, Block<T>& block) {
  using V = Vec<T>;
  const bool in_place = p.logits.dtype == block.kDType && block.count == block.padded;
  T* gradients = in_place ? static_cast<T*>(p.grad_logits) + block.first : block.values;
  const T* logits = block.logits;
  const bool weighted = p.weights.data;
  const int32_t invalid = p.slots();
  const V scale = splat<V>(T(p.inverse_temperature));
  const Lookahead ahead(p, block.first);
  for (int i = 0, n = block.padded; i < n; i += kLanes<T>) {
    if (i % kStepRows == 0) ahead.fetch(i);
    V gradient{};
    for (int lane = 0; lane < kLanes<T>; ++lane) gradient[lane] = table[block.slots[i + lane]];
    if (weighted) gradient *= load_as<T>(block.weights + i);
    gradient *= sigmoid_slope(load<V>(logits + i) * scale);
    const auto slots = load_as<typename Lanes<T>::Bits>(block.slots + i);
    store(gradients + i, slots == invalid ? V{} : gradient);
  }
  if (in_place) return;
  if constexpr (std::is_same_v<T, float>) {
    if (p.logits.dtype != DType::F32) {
      uint16_t* to = static_cast<uint16_t*>(p.grad_logits) + block.first;
      return write_narrow(gradients, block.count, p.logits.dtype, to);
    }
  }
  memcpy(static_cast<T*>(p.grad_logits) + block.first, gradients, block.count * sizeof(T));
}

template <class T>
void backward(const RatesParams& p, KeptSlots kept, double scale, const Threads& threads) {
  const int32_t slots = p.slots();
  const Scratch<T> scratch(slots + 1);
  T* table = scratch.data();
  scale *= p.inverse_temperature;
  for (int32_t slot = 0; slot < slots; ++slot) table[slot] = T(p.grad_sums[slot] * scale);
  table[slots] = 0;

  Tickets tickets;
  threads.run(int(smaller<int64_t>(threads.count, p.rows / kTicketRows)), [&](int) {
    Block<T> block;
    for (int64_t begin; (begin = tickets.take() * kTicketRows) < p.rows;) {
      const int64_t end = smaller(begin + kTicketRows, p.rows);
      for (int64_t first = begin; first < end; first += kBlockRows) {
        block.read(p, first, end, {kept.data, kept.dtype, 1});
        differentiate(p, table, block);
      }
    }
  });
}

}  // namespace

namespace FK_ISA {

void rates_backward(const RatesParams& p, KeptSlots kept, double scale, const Threads& threads) {
  (p.logits.dtype == DType::F64 ? backward<double> : backward<float>)(p, kept, scale, threads);
}

}  // namespace FK_ISA
}  // namespace fk::cpu
