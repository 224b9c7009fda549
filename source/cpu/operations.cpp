#include "cpu/operations.h"

#include "cpu/threads.h"
#include "operations/operation.h"
#include "tiny_dpcpp_nn/kernels/training/adam.h"

namespace tdnn::cpu {
namespace {

// Items differ in cost, so there are more shares than workers.
template <class Work>
void for_each_share(const OperationCall& call, int n_threads, const Work& work) {
  const Index n_items = call.n_items();
  const int n_workers = count_workers(n_items, call.item_cost, n_threads);
  const Index share = std::max<Index>(divide_up(n_items, n_workers > 1 ? 8 * n_workers : 1), 1);
  for_each_item(divide_up(n_items, share), n_workers, n_threads,
                [&](int, Index i) { work(i * share, std::min(n_items, (i + 1) * share)); });
}

void run_adam(const Kernels& kernels, const OperationCall& call, int n_threads) {
  const auto a = call.get<kernels::Adam>();
  if (a.is_skipped()) return;
  const AdamStep step{a.n_params, a.n_dense, a.params, a.gradients, a.first_moments, a.second_moments,
                      a.steps, a.rate(), a.beta1, a.beta2, a.epsilon, a.l2_reg};
  const AdamCall adam{step, a.shared_steps, a.has_options, a.options, a.bounds()};
  for_each_share(call, n_threads, [&](Index begin, Index end) {
    kernels.adam_step(adam, begin * a.kBlock, std::min(end * a.kBlock, a.n_params));
  });
}

}  // namespace

void run_operation(const Kernels& kernels, const OperationCall& call, int n_threads) {
  static const OperationType& adam = operation_type("Adam");
  if (&call.type == &adam) return run_adam(kernels, call, n_threads);
  for_each_share(call, n_threads,
                 [&](Index begin, Index end) { call.type.compute_on_cpu(call, begin, end); });
}

}  // namespace tdnn::cpu
