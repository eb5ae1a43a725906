#pragma once

#include "cpu/dispatch.h"

namespace fk::cpu {

// Runs `steps` rounds of independent float32 multiply-adds, and returns the operations done.
FK_DECLARE_PER_ISA(FK_EXPORT double spin_multiply_adds(int64_t steps))

}  // namespace fk::cpu
