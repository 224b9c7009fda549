// Compiles every operation for the host: its description, and its loop for the CPU back end.
#include "operation_list.h"  // written by CMakeLists.txt
#include "operations/arguments.h"
#include "operations/operation.h"

namespace tdnn {
namespace {

template <class Operation>
void compute_on_cpu(const OperationCall& call, [[maybe_unused]] Index begin,
                    [[maybe_unused]] Index end) {
  if constexpr (!Operation::kHasCpuTwin) {
    const auto operation = call.get<Operation>();
    if (operation.is_usual()) {
      for (Index item = begin; item < end; ++item) operation.compute(item);
    } else {
      for (Index item = begin; item < end; ++item) operation.compute(item);
    }
  }
}

template <class Operation>
OperationType erase_type(const char* header, const char* name) {
  static_assert(std::is_trivially_copyable_v<Operation>);
  return {header,
          name,
          Operation::kThreads,
          Operation::kIsPerSubGroup,
          sizeof(typename Operation::Args),
          [](Arguments& arguments, OperationCall& call) {
            Operation operation{};
            operation.describe(arguments);
            call.set(operation);
          },
          compute_on_cpu<Operation>};
}

}  // namespace

const std::vector<OperationType>& operation_types() {
  using namespace kernels;
#define TDNN_ENTRY(header, ...) erase_type<__VA_ARGS__>(header, #__VA_ARGS__),
  static const std::vector<OperationType> types{TDNN_OPERATIONS(TDNN_ENTRY)};
  return types;
}

const OperationType& operation_type(std::string_view name) {
  for (const OperationType& type : operation_types()) {
    if (name == type.name) return type;
  }
  throw std::invalid_argument("there is no operation " + std::string(name));
}

}  // namespace tdnn
