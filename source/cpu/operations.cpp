#include "cpu/operations.h"

#include <cmath>
#include <memory>
#include <mutex>
#include <vector>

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

struct BiasCorrections {
  float beta1, beta2;
  std::vector<float> values;
};

// Where each entry of a table has its own step count, computing these would take longer than the
// rest of the step. Null if there are too few entries to pay for them.
std::shared_ptr<const BiasCorrections> bias_corrections(const kernels::Adam& a) {
  static std::mutex mutex;
  static std::shared_ptr<const BiasCorrections> last;
  const double length = 1 - 17 / std::log(double(std::max(a.beta1, a.beta2)));  // e^-17 rounds away
  if (a.has_options || !(length > 0 && length < double(a.n_params - a.n_dense) / 4)) return nullptr;
  const std::lock_guard lock(mutex);
  if (!last || last->beta1 != a.beta1 || last->beta2 != a.beta2) {
    std::vector<float> values(std::size_t(std::min(length, 0x1p30)));
    double power1 = 1, power2 = 1;
    for (float& value : values) {
      power1 = power1 < 1e-20 ? 0 : power1 * a.beta1;  // subnormals are slow
      power2 = power2 < 1e-20 ? 0 : power2 * a.beta2;
      value = std::sqrt(float(1 - power2)) / float(1 - power1);
    }
    last = std::make_shared<BiasCorrections>(BiasCorrections{a.beta1, a.beta2, std::move(values)});
  }
  return last;
}

void run_adam(const Kernels& kernels, const OperationCall& call, int n_threads) {
  const auto a = call.get<kernels::Adam>();
  if (a.is_skipped()) return;
  const AdamStep step{a.n_params,      a.n_dense,        a.params,  a.gradients,
                      a.first_moments, a.second_moments, a.steps,   a.rate(),
                      a.beta1,         a.beta2,          a.epsilon, a.l2_reg};
  AdamCall adam{step, a.shared_steps, a.has_options, a.options, a.bounds(), nullptr, 0};
  const auto corrections = bias_corrections(a);
  if (corrections) {
    adam.corrections = corrections->values.data();
    adam.n_corrections = int(corrections->values.size());
  }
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
