// Calls an op through LibTorch, with no Python. Linking libfairkernels_cpu.so registers it.
#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <cmath>
#include <iostream>
#include <numbers>

int main() {
  // One cell: the standard normal distribution in two dimensions.
  const double log_norm = -std::log(2 * std::numbers::pi);
  const at::Tensor features = at::arange(6.0).view({3, 2});
  const at::Tensor means = at::zeros({1, 1, 2}), factors = at::eye(2).view({1, 1, 2, 2});
  const c10::IValue none;

  torch::jit::Stack stack = {features, means, factors, at::full({1, 1}, log_norm),
                             none,     none,  none};
  c10::Dispatcher::singleton()
      .findSchemaOrThrow("fairkernels::gaussian_log_density", "")
      .callBoxed(stack);
  const at::Tensor log_densities = stack.front().toTensor().flatten();

  std::cout << log_densities << '\n';
  return at::allclose(log_densities, log_norm - features.square().sum(1) / 2) ? 0 : 1;
}
