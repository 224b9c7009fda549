// Compiled for the device alone, once for each kernel. The build includes the kernel's header
// first, and defines TDNN_KERNEL as its type.
//
// The module's one entry point takes the kernel's Args by value, then its local memory.

namespace sycl {
inline namespace _V1 {

// The compiler turns a member of this type into a local-memory argument.
struct __attribute__((sycl_special_class)) [[__sycl_detail__::sycl_type(work_group_memory)]]
local_memory {
  struct alignas(16) Block {
    char bytes[16];
  };
  using Pointer = __attribute__((opencl_local)) Block*;
  local_memory() = default;
  void __init(Pointer argument) { pointer = argument; }
  Pointer pointer;
};

}  // namespace _V1
}  // namespace sycl

namespace tdnn::kernels {
using Kernel = TDNN_KERNEL;
}

// The entry point is named after this type.
struct tdnn_kernel {
  using Kernel = tdnn::kernels::Kernel;

  [[sycl::reqd_sub_group_size(Kernel::kLanes)]] [[sycl::reqd_work_group_size(Kernel::kThreads)]]
  __attribute__((always_inline)) void operator()() const {
    Kernel::run(args, (char*)local.pointer);
  }

  Kernel::Args args;
  sycl::local_memory local;
};

template <class Name, class Body>
[[clang::sycl_kernel]] void entry_point(const Body& body) {
  body();
}

void instantiate(const tdnn_kernel& body) { entry_point<tdnn_kernel>(body); }
