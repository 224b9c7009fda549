#include "launcher.h"

#include <algorithm>
#include <cstdint>  // which runtime 2026 forgets
#include <optional>
#include <sycl/accessor.hpp>
#include <sycl/properties/queue_properties.hpp>
#include <sycl/queue.hpp>
#include <sycl/usm.hpp>

// In runtime 2025.1 this header needs those above.
#include <sycl/ext/oneapi/experimental/raw_kernel_arg.hpp>

#include "level_zero.h"
#include "opencl.h"

namespace tdnn::launcher {

namespace experimental = sycl::ext::oneapi::experimental;
namespace info = sycl::info::device;
namespace intel_info = sycl::ext::intel::info::device;

struct Session {
  sycl::device device;
  sycl::context context;
  std::optional<sycl::queue> own_queue;
  std::string name;
  std::string driver;
};

namespace {

thread_local std::string returned_text;

template <class Body>
Error guarded(Body body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    returned_text = error.what();
  } catch (...) {
    returned_text = "the SYCL runtime failed without a reason";
  }
  return returned_text.c_str();
}

// Runs `body` on the caller's queue, or else on the session's own, and then waits.
template <class Body>
Error on_queue(Session* session, void* address, Body body) noexcept {
  return guarded([&] {
    if (!address) {
      if (!session->own_queue) throw std::invalid_argument("the stream is null");
      body(*session->own_queue);
      return session->own_queue->wait_and_throw();
    }
    auto& queue = *static_cast<sycl::queue*>(address);
    if (queue.get_device() != session->device || queue.get_context() != session->context) {
      throw std::invalid_argument("the queue is not of the back end's device and context");
    }
    if (!queue.is_in_order()) throw std::invalid_argument("the queue must be in-order");
    body(queue);
  });
}

sycl::queue make_queue(bool cpu) {
  const auto rethrow = [](const sycl::exception_list& errors) {
    for (const auto& error : errors) std::rethrow_exception(error);
  };
  const auto device = cpu ? sycl::device(sycl::cpu_selector_v) : sycl::device();
  return sycl::queue(device, rethrow, sycl::property::queue::in_order());
}

template <class Query>
int query_or(const sycl::device& device, sycl::aspect aspect, int otherwise) {
  const int value = device.has(aspect) ? device.get_info<Query>() : 0;
  return value > 0 ? value : otherwise;
}

DeviceFacts describe(Session& session) {
  const sycl::device& device = session.device;
  const bool is_opencl = device.get_backend() == opencl::kBackend;
  session.name = device.get_info<info::name>();
  session.driver =
      (is_opencl ? "OpenCL " : "Level Zero ") + device.get_info<info::driver_version>();
  const auto lanes = device.get_info<info::sub_group_sizes>();
  const int engines_per_core =
      device.is_gpu() ? query_or<intel_info::gpu_eu_count_per_subslice>(
                            device, sycl::aspect::ext_intel_gpu_eu_count_per_subslice, 16)
                      : 1;

  DeviceFacts facts{};
  facts.name = session.name.c_str();
  facts.driver = session.driver.c_str();
  facts.own_queue = session.own_queue ? &*session.own_queue : nullptr;
  facts.is_gpu = device.is_gpu();
  facts.is_intel = device.get_info<info::vendor_id>() == 0x8086;
  facts.has_half = device.has(sycl::aspect::fp16);
  facts.has_xmx = facts.is_gpu && (is_opencl ? opencl::has_xmx : level_zero::has_xmx)(device);
  facts.min_lanes = lanes.empty() ? 0 : *std::min_element(lanes.begin(), lanes.end());
  facts.n_cores = std::max<int>(1, device.get_info<info::max_compute_units>() / engines_per_core);
  facts.threads_per_core =
      engines_per_core * query_or<intel_info::gpu_hw_threads_per_eu>(
                             device, sycl::aspect::ext_intel_gpu_hw_threads_per_eu, 8);
  facts.local_bytes = device.get_info<info::local_mem_size>();
  facts.cache_bytes = device.get_info<info::global_mem_cache_size>();
  facts.max_allocation_bytes = device.get_info<info::max_mem_alloc_size>();
  return facts;
}

Error open(void* address, bool cpu, Session** result, DeviceFacts* facts) {
  return guarded([&] {
    const sycl::queue queue = address ? *static_cast<sycl::queue*>(address) : make_queue(cpu);
    std::unique_ptr<Session> session(
        new Session{queue.get_device(), queue.get_context(), {}, {}, {}});
    if (!address) session->own_queue = queue;
    *facts = describe(*session);
    *result = session.release();
  });
}

Error load(Session* session, const Code* code, Program** program) {
  return guarded([&] {
    const auto load = session->device.get_backend() == opencl::kBackend ? opencl::load  //
                                                                        : level_zero::load;
    *program = new Program(load(session->context, session->device, *code));
  });
}

Error native_code(const Program* program, const char** bytes, std::size_t* size) {
  return guarded([&] {
    const bool is_opencl = program->kernel.get_backend() == opencl::kBackend;
    returned_text = is_opencl ? opencl::native_code(*program) : level_zero::native_code(*program);
    *bytes = returned_text.data();
    *size = returned_text.size();
  });
}

Error launch(Session* session, void* address, const Launch* launch) {
  return on_queue(session, address, [&](sycl::queue& queue) {
    const std::lock_guard lock(launch->program->launching);
    queue.submit([&](sycl::handler& handler) {
      // A local argument may not be empty.
      const std::size_t local_bytes = std::max<std::size_t>(launch->local_bytes, 16);
      handler.set_arg(0, experimental::raw_kernel_arg(launch->args, launch->args_bytes));
      handler.set_arg(1, sycl::local_accessor<char>(local_bytes, handler));
      handler.parallel_for(
          sycl::nd_range<1>(launch->n_groups * launch->n_threads, launch->n_threads),
          launch->program->kernel);
    });
  });
}

Error zero(Session* session, void* address, void* data, std::size_t bytes) {
  return on_queue(session, address, [&](sycl::queue& queue) { queue.memset(data, 0, bytes); });
}

Error allocate(Session* session, std::size_t bytes, void** data) {
  return guarded([&] {
    *data = sycl::aligned_alloc_device(64, bytes, session->device, session->context);
    if (!*data) throw std::runtime_error("cannot allocate " + std::to_string(bytes) + " bytes");
  });
}

Error release(Session* session, void* data) {
  return guarded([&] { sycl::free(data, session->context); });
}

Error copy(Session* session, void* address, void* to, const void* from, std::size_t bytes) {
  return on_queue(session, address, [&](sycl::queue& queue) { queue.memcpy(to, from, bytes); });
}

Error wait(Session* session, void* address) {
  return on_queue(session, address, [](sycl::queue& queue) { queue.wait_and_throw(); });
}

Error free_bytes(Session* session, std::size_t* bytes) {
  return guarded([&] {
    const sycl::device& device = session->device;
    *bytes = device.has(sycl::aspect::ext_intel_free_memory)
                 ? device.get_info<intel_info::free_memory>()
                 : device.get_info<info::global_mem_size>();
  });
}

void close(Session* session) { delete session; }
void unload(Program* program) { delete program; }

constexpr Interface kInterface{open, close,    load,    native_code, unload, launch,
                               zero, allocate, release, copy,        wait,   free_bytes};

}  // namespace
}  // namespace tdnn::launcher

const tdnn::launcher::Interface* tdnn_launcher() { return &tdnn::launcher::kInterface; }
