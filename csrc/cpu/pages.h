#pragma once

#include <sys/mman.h>

#include <cstdint>

namespace fk::cpu {

// Faulting in a large new buffer 4 KB at a time takes longer than computing its values.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 2 << 20;
  const uintptr_t first = (uintptr_t(data) + kPage - 1) & ~(kPage - 1);
  const uintptr_t last = (uintptr_t(data) + bytes) & ~(kPage - 1);
  if (last >= first + 2 * kPage) {
    madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
  }
#endif
}

}  // namespace fk::cpu
