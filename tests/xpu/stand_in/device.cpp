// An xpu device for a CPU build of torch: its memory, streams, events and generators.
//
// The memory is the host's, and every stream is the one SYCL queue that `stand_in_use_queue` names.
// Kernels run on that queue while the host goes on, so the host waits before it touches the memory.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/XPUHooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <malloc.h>
#include <torch/library.h>

#include <atomic>
#include <chrono>
#include <set>

namespace {

using at::Device, at::DeviceIndex, at::IntArrayRef, at::Tensor, c10::Stream;
using Clock = std::chrono::steady_clock;
using Wait = void (*)(void* queue, const void* code_location);

const Device kDevice(at::kXPU, 0);
const c10::DispatchKeySet kKeys(c10::DispatchKey::XPU);

void* queue;
Wait wait_for;
std::atomic<int64_t> n_bytes_in_use;

void drain() {
  const char nowhere[64] = {};
  if (queue) wait_for(queue, nowhere);
}

struct Allocator : at::Allocator {
  static void release(void* memory) {
    drain();
    n_bytes_in_use -= malloc_usable_size(memory);
    free(memory);
  }
  at::DataPtr allocate(size_t n_bytes) override {
    TORCH_CHECK_WITH(OutOfMemoryError, n_bytes < size_t(4) << 30,
                     "XPU out of memory. An Arc A refuses one allocation of 4 GiB or more");
    void* memory = n_bytes ? aligned_alloc(512, (n_bytes + 511) / 512 * 512) : nullptr;
    TORCH_CHECK_WITH(OutOfMemoryError, memory || !n_bytes, "XPU out of memory");
    n_bytes_in_use += malloc_usable_size(memory);
    return {memory, memory, release, kDevice};
  }
  void copy_data(void* to, const void* from, size_t n_bytes) const override {
    drain();
    memcpy(to, from, n_bytes);
  }
} allocator;

// An event is the time at which the queue had finished all that came before it.
struct Guard : c10::impl::DeviceGuardImplInterface {
  static inline thread_local c10::StreamId current_stream = 0;
  static inline std::atomic<c10::StreamId> n_streams = 1;

  static Stream stream(c10::StreamId id) { return Stream(Stream::UNSAFE, kDevice, id); }
  static Clock::time_point& time_of(void* event) { return *static_cast<Clock::time_point*>(event); }

  at::DeviceType type() const override { return at::kXPU; }
  DeviceIndex deviceCount() const noexcept override { return 1; }
  Device getDevice() const override { return kDevice; }
  void setDevice(Device device) const override {
    TORCH_CHECK(device.index() <= 0, "The device index is out of range: ", device);
  }
  void uncheckedSetDevice(Device) const noexcept override {}
  Device exchangeDevice(Device device) const override { return setDevice(device), kDevice; }
  void synchronizeDevice(DeviceIndex) const override { drain(); }

  Stream getStream(Device) const override { return stream(current_stream); }
  Stream getDefaultStream(Device) const override { return stream(0); }
  Stream getNewStream(Device, int) const override { return stream(n_streams++); }
  Stream exchangeStream(Stream next) const override {
    return stream(std::exchange(current_stream, next.id()));
  }
  bool queryStream(const Stream&) const override { return drain(), true; }
  void synchronizeStream(const Stream&) const override { drain(); }

  void record(void** event, const Stream&, DeviceIndex, c10::EventFlag) const override {
    drain();
    if (!*event) *event = new Clock::time_point;
    time_of(*event) = Clock::now();
  }
  void destroyEvent(void* event, DeviceIndex) const noexcept override { delete &time_of(event); }
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  void synchronizeEvent(void*) const override {}
  double elapsedTime(void* start, void* end, DeviceIndex) const override {
    return std::chrono::duration<double, std::milli>(time_of(end) - time_of(start)).count();
  }
};
C10_REGISTER_GUARD_IMPL(XPU, Guard);

// Says that it is on the device, and draws from a generator of the CPU.
struct Generator : c10::GeneratorImpl {
  at::Generator on_host;

  explicit Generator(at::Generator source) : GeneratorImpl(kDevice, kKeys), on_host(source) {}
  GeneratorImpl& host() const { return *on_host.unsafeGetGeneratorImpl(); }

  void set_current_seed(uint64_t seed) override { host().set_current_seed(seed); }
  uint64_t current_seed() const override { return host().current_seed(); }
  uint64_t seed() override { return host().seed(); }
  void set_offset(uint64_t offset) override { host().set_offset(offset); }
  uint64_t get_offset() const override { return host().get_offset(); }
  void set_state(const c10::TensorImpl& state) override { host().set_state(state); }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override { return host().get_state(); }
  GeneratorImpl* clone_impl() const override { return new Generator(on_host.clone()); }
};

struct Hooks : at::XPUHooksInterface {
  void init() const override {}
  bool hasXPU() const override { return true; }
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  DeviceIndex deviceCount() const override { return 1; }
  DeviceIndex getNumGPUs() const override { return 1; }
  DeviceIndex getCurrentDevice() const override { return 0; }
  DeviceIndex current_device() const override { return 0; }
  at::Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
  at::Generator getNewGenerator(DeviceIndex) const override {
    return at::make_generator<Generator>(at::detail::createCPUGenerator());
  }
  const at::Generator& getDefaultGenerator(DeviceIndex) const override {
    static const auto shared = at::make_generator<Generator>(at::detail::getDefaultCPUGenerator());
    return shared;
  }
};

// ---- Operators. They are the CPU's, and refuse what an Arc A refuses.

constexpr char kNoFloat64[] = "Required aspect fp64 is not supported on the device: ";

// Their kernels for xpu compute in double, whatever the tensors hold.
const std::set<std::string> kUseFloat64 = {"aten::_amp_update_scale_", "aten::_fused_adam_",
                                           "aten::_fused_adamw_"};
// They take indices from the host.
const std::set<std::string> kMixDevices = {"aten::index", "aten::_index_put_impl_"};

template <class Visit>
void for_each_tensor(c10::ArrayRef<c10::IValue> values, Visit visit) {
  for (const c10::IValue& value : values) {
    if (value.isList()) for_each_tensor(value.toListRef(), visit);
    if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
  }
}

void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const std::string& name = op.schema().name();
  const size_t n_arguments = op.schema().arguments().size();
  const auto refuse_float64 = [&](const Tensor& tensor) {
    TORCH_CHECK(!tensor.is_xpu() || tensor.scalar_type() != at::kDouble, kNoFloat64, name);
  };
  TORCH_CHECK(!kUseFloat64.count(name), kNoFloat64, name);
  for_each_tensor(torch::jit::last(*stack, n_arguments), [&](const Tensor& tensor) {
    refuse_float64(tensor);
    TORCH_CHECK(tensor.is_xpu() || !tensor.dim() || kMixDevices.count(name),
                "Expected all tensors to be on the same device, but found xpu:0 and cpu in ", name);
  });
  for (auto value = stack->end() - n_arguments; value != stack->end(); ++value) {
    if (!value->isGenerator()) continue;
    const at::Generator given = value->toGenerator();
    TORCH_CHECK(given.device().is_xpu(), "Expected a 'xpu' device type for generator in ", name);
    *value = given.get<Generator>()->on_host;
  }
  at::native::cpu_fallback(op, stack);
  for_each_tensor(torch::jit::last(*stack, op.schema().returns().size()), refuse_float64);
}

// The same memory, as a tensor of the CPU.
Tensor on_host(const Tensor& tensor) {
  if (!tensor.is_xpu()) return tensor;
  drain();
  Tensor alias = at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(),
                               tensor.options().device(at::kCPU));
  alias._set_neg(tensor.is_neg());
  alias._set_conj(tensor.is_conj());
  return alias;
}

const Tensor& resize(const Tensor& tensor, IntArrayRef sizes, std::optional<at::MemoryFormat>) {
  if (tensor.sizes() == sizes) return tensor;
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  const size_t n_bytes = (tensor.numel() + tensor.storage_offset()) * tensor.itemsize();
  if (n_bytes > tensor.storage().nbytes()) {
    drain();
    at::native::resize_bytes_cpu(tensor.storage().unsafeGetStorageImpl(), n_bytes);
  }
  return tensor;
}

// float64 can be carried to and from the device, but not converted there.
Tensor copy_from(const Tensor& from, const Tensor& to, bool) {
  const bool converts = (from.scalar_type() == at::kDouble) != (to.scalar_type() == at::kDouble);
  TORCH_CHECK(!(converts && from.is_xpu() && to.is_xpu()), kNoFloat64, "aten::copy_");
  on_host(to).copy_(on_host(from));
  return to;
}

using Dtype = std::optional<at::ScalarType>;
using Layout = std::optional<at::Layout>;

Tensor empty(IntArrayRef sizes, Dtype dtype, Layout, std::optional<Device>, std::optional<bool>,
             std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &allocator, kKeys, c10::dtype_or_default(dtype), format);
}

Tensor empty_strided(IntArrayRef sizes, IntArrayRef strides, Dtype dtype, Layout,
                     std::optional<Device>, std::optional<bool>) {
  return at::detail::empty_strided_generic(sizes, strides, &allocator, kKeys,
                                           c10::dtype_or_default(dtype));
}

}  // namespace

namespace at {
C10_REGISTER_CLASS(XPUHooksRegistry, XPUHooks, Hooks);
}

TORCH_LIBRARY_IMPL(aten, XPU, library) {
  namespace native = at::native;
  c10::SetAllocator(at::kXPU, &allocator);
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("resize_", resize);
  library.impl("as_strided", native::as_strided_tensorimpl);
  library.impl("view", native::view);
  library.impl("view_as_complex", native::view_as_complex);
  library.impl("view_as_real", native::view_as_real);
  library.impl("unfold", native::unfold);
  library.impl("_reshape_alias", native::_reshape_alias);
  library.impl("set_.source_Storage", static_cast<Tensor& (*)(Tensor&, at::Storage)>(native::set_));
  library.impl("set_.source_Storage_storage_offset", native::set_storage_cpu_);
  library.impl("copy_", [](Tensor& to, const Tensor& from, bool) -> Tensor& {
    return copy_from(from, to, false), to;
  });
  library.impl("_copy_from", copy_from);
  library.impl("_copy_from_and_resize", [](const Tensor& from, const Tensor& to) {
    return copy_from(from, to.resize_(from.sizes()), false);
  });
  library.impl("_local_scalar_dense", [](const Tensor& tensor) { return on_host(tensor).item(); });
  library.impl("record_stream", [](Tensor&, Stream) {});
  // These have a kernel for every device, which expects more of it than the fallback gives.
  for (const char* name : {"convolution", "convolution_backward", "mse_loss", "smooth_l1_loss"})
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<run_on_host>());
}

TORCH_LIBRARY_IMPL(_, XPU, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<run_on_host>());
}

extern "C" void stand_in_use_queue(void* address, Wait wait) { queue = address, wait_for = wait; }
extern "C" int64_t stand_in_bytes_in_use() { return n_bytes_in_use; }
