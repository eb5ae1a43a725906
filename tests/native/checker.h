// What the native checks share.
#pragma once

#include <cmath>
#include <cstdio>
#include <random>
#include <thread>
#include <vector>

#include "cpu/dispatch.h"

using Wide = long double;

inline std::mt19937 generator(0);
inline int checks = 0, failures = 0;

inline const fk::cpu::Threads kThreads = {
    3, [](int workers, void (*task)(int, const void*), const void* at) {
      std::vector<std::jthread> threads;
      for (int i = 0; i < workers; ++i) threads.emplace_back(task, i, at);
    }};

template <class T>
std::vector<T> uniform(int64_t count, double low, double high) {
  std::vector<T> values(count);
  for (T& value : values) value = T(std::uniform_real_distribution(low, high)(generator));
  return values;
}

inline void expect(const char* what, Wide actual, Wide expected, Wide bound) {
  ++checks;
  if (fabsl(actual - expected) <= bound) return;
  if (++failures < 10) std::printf("%s: got %Lg, expected %Lg\n", what, actual, expected);
}

void check_fitting();
void check_counting();
