// The back end inside a process: threads, fork, the environment and bad calls.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "compare.h"

namespace tdnn::test {

struct SharedNetwork {
  NetworkSpec spec{16, 1, 32, 2};
  Index n_rows = 1500;
  std::unique_ptr<Network> network = make_cpu_backend()->network(spec, DType::float32);
  Floats params = draw_params(spec), x = draw_floats(16 * n_rows, -1, 1);

  Floats run(int n_threads) {
    Floats y(n_rows);
    run_forward(*network, Forward{n_rows, params.data(), {x.data(), 16}, {y.data(), 1}}, n_threads);
    return y;
  }
};

TEST(calls_from_several_threads) {
  SharedNetwork shared;
  Floats results[3];
  std::vector<std::thread> threads;
  for (Floats& result : results) threads.emplace_back([&] { result = shared.run(2); });
  for (std::thread& thread : threads) thread.join();
  for (const Floats& result : results) CHECK(same_bits(result, shared.run(1)));
}

TEST(forked_child_does_not_wait_for_the_pool) {
  SharedNetwork shared;
  const Floats expected = shared.run(2);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const bool says_so = make_cpu_backend()->description().find("one thread") != std::string::npos;
    _exit(same_bits(shared.run(2), expected) && says_so ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

TEST(unknown_instruction_set_is_refused) {
  setenv("TINY_DPCPP_NN_CPU_ISA", "mmx", 1);
  check_throws("'mmx'. Unset it, or set it to one of: auto, baseline", make_cpu_backend);
  setenv("TINY_DPCPP_NN_CPU_ISA", "BaseLine", 1);
  CHECK(make_cpu_backend()->description() == backends()[0]->description());
  unsetenv("TINY_DPCPP_NN_CPU_ISA");
}

TEST(bad_calls_are_refused) {
  SharedNetwork s;
  const Backend& backend = *backends()[0];
  const Matrix x{s.x.data(), 16}, half{s.x.data(), 16, DType::float16};
  check_throws("needs AMX or AVX512-BF16", [&] { backend.network(s.spec, DType::bfloat16); });
  check_throws("but got float16", [&] { backend.network(s.spec, DType::float16); });
  check_throws("width", [&] { backend.network({3, 3, 257, 1}, DType::float32); });
  check_throws("only float32",
               [&] { run_forward(*s.network, Forward{1, s.params.data(), half, x}, 1); });
  check_throws("negative", [&] { run_forward(*s.network, Forward{-1, s.params.data(), x, x}, 1); });
  check_throws("needs params", [&] { run_forward(*s.network, Forward{1, nullptr, x, x}, 1); });
  check_throws("needs a workspace", [&] { s.network->forward({1, s.params.data(), x, x}, {}); });
  check_throws("has 4 features, but the network takes 16", [&] {
    backend.encoded_network(concatenate(2, {make_grid(2, 2, 2, 64)}), s.spec, DType::float32);
  });
}

}  // namespace tdnn::test
