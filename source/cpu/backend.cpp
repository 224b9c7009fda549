#include "cpu/derivatives.h"
#include "cpu/encoding.h"
#include "cpu/isa.h"
#include "cpu/network.h"
#include "cpu/operations.h"
#include "runtime/system.h"
#include "tiny_dpcpp_nn/cpu.h"

namespace tdnn {
namespace cpu {
namespace {

// The network reads its tiles from the encoding's sheet.
class CpuEncodedNetwork final : public EncodedNetwork {
 public:
  CpuEncodedNetwork(const Kernels& kernels, const EncodingSpec& encoding, CpuNetwork network)
      : kernels_(kernels),
        encoding_(kernels, encoding, network.dtype()),
        network_(std::move(network)),
        n_network_params_(network_.table().n_params()) {}

  // It walks the levels as the encoding alone does, and saves a trip through memory.
  bool is_faster(const EncodedForward&) const override { return true; }

  std::size_t workspace_bytes(const EncodedForward& call, int n_threads) const override {
    const Blocks blocks = plan(encoding_job(call, nullptr), call, n_threads);
    return bytes_of(network_.job_floats() + blocks.n_workers * worker_floats(blocks));
  }

  void forward(const EncodedForward& call, const Context& context) const override {
    check_call(call.n_rows, network_.dtype(), {call.x, call.y, call.features, call.kept});
    if (call.n_rows == 0) return;
    require_present(call.y.data, "y");
    float* workspace = static_cast<float*>(context.workspace);
    const NetworkJob network =
        network_.make_job(call.params, call.n_rows, {false, true}, context, call.kept);
    prefer_huge_pages(network.kept, call.n_rows, network_.n_kept());
    const EncodingJob job = encoding_job(call, call.params + n_network_params_);
    encoding_.prepare(job, call.n_rows);
    const Blocks blocks = plan(job, call, context.n_threads);
    prefer_huge_pages(workspace, blocks.n_workers * worker_floats(blocks));
    prefer_huge_pages(call.y, call.n_rows, network.layers[network.n_layers - 1].n_outputs);
    for_each_item(blocks.n_blocks, blocks.n_workers, context.n_threads, [&](int worker, Index i) {
      Arena arena(workspace + network_.job_floats() + worker * worker_floats(blocks));
      const ForwardScratch scratch = network_.forward_scratch(arena);
      const Lines sheet{arena.floats(blocks.sheet_floats), blocks.pitch};
      const Rows rows = share_of({0, call.n_rows}, i, blocks.n_blocks);
      kernels_.encode(job, rows, sheet);
      const Lines features{sheet.data + job.layout.y * sheet.pitch, sheet.pitch};
      const CpuNetwork::Running running(network_);
      network_.kernels_for(network).forward_features(network, features, call.y, rows, scratch);
    });
  }

 private:
  EncodingJob encoding_job(const EncodedForward& call, const float* table) const {
    return encoding_.make_job(Forward{call.n_rows, table, call.x, call.features});
  }

  Blocks plan(const EncodingJob& job, const EncodedForward& call, int n_threads) const {
    return encoding_.plan_blocks(job, call.n_rows, n_threads, network_.tile_cost());
  }

  Index worker_floats(const Blocks& blocks) const {
    return network_.forward_scratch_floats() + blocks.sheet_floats;
  }

  const Kernels& kernels_;
  CpuEncoding encoding_;
  CpuNetwork network_;
  Index n_network_params_;
};

class CpuBackend final : public Backend {
 public:
  std::string description() const override {
    const char* reason = runtime::pool_fault();
    return std::string("CPU, ") + isa_.name +
           (has_networks(DType::bfloat16) ? ", bfloat16 on " + matrix_unit(DType::bfloat16) : "") +
           (reason ? std::string(", one thread (") + reason + ")" : "");
  }

  bool has_networks(DType dtype) const override {
    return dtype == DType::float32 || !matrix_unit(dtype).empty();
  }

  std::string matrix_unit(DType dtype) const override {
    return dtype == DType::bfloat16 ? choose_matrix_unit(cap_).name : "";
  }

  std::unique_ptr<Network> network(const NetworkSpec& spec, DType dtype) const override {
    return std::make_unique<CpuNetwork>(plan_network(spec, dtype));
  }

  std::unique_ptr<Derivatives> derivatives(const NetworkSpec& spec, DType dtype) const override {
    return make_derivatives(*isa_.kernels, plan_network(spec, dtype));
  }

  std::unique_ptr<Encoding> encoding(const EncodingSpec& spec, DType dtype) const override {
    return std::make_unique<CpuEncoding>(*isa_.kernels, spec, dtype);
  }

  std::unique_ptr<EncodedNetwork> encoded_network(const EncodingSpec& encoding,
                                                  const NetworkSpec& network,
                                                  DType dtype) const override {
    encoding.validate();
    if (encoding.n_outputs() != network.n_inputs) {
      throw std::invalid_argument("the encoding has " + std::to_string(encoding.n_outputs()) +
                                  " features, but the network takes " +
                                  std::to_string(network.n_inputs));
    }
    return std::make_unique<CpuEncodedNetwork>(*isa_.kernels, encoding,
                                               plan_network(network, dtype));
  }

  void run(const OperationCall& call, const Context& context) const override {
    run_operation(*isa_.kernels, call, context.n_threads);
  }

 private:
  CpuNetwork plan_network(const NetworkSpec& spec, DType dtype) const {
    refuse_float16(dtype);
    if (!has_networks(dtype)) {
      throw std::invalid_argument("a network in bfloat16 needs AMX or AVX512-BF16, but this is " +
                                  description());
    }
    return {*isa_.kernels, dtype == DType::float32 ? nullptr : choose_matrix_unit(cap_).kernels,
            spec};
  }

  std::string cap_ = instruction_set_cap();
  InstructionSet isa_ = choose_instruction_set(cap_);
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend() { return std::make_unique<cpu::CpuBackend>(); }

}  // namespace tdnn
