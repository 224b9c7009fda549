target_sources(tiny_dpcpp_nn PRIVATE
  backend.cpp derivatives.cpp encoding.cpp grid_gradient.cpp isa.cpp network.cpp
  network_threads.cpp operations.cpp pages.cpp threads.cpp)

# Compiles a folder's kernels in the namespace `isa`, with the flags that follow.
function(tdnn_add_cpu_kernels folder isa)
  set(target tdnn_cpu_${isa})
  string(TOUPPER ${isa} upper)
  add_library(${target} OBJECT ${folder}/kernels.cpp)
  target_include_directories(${target} PRIVATE .. ../../include)
  target_compile_definitions(${target} PRIVATE TDNN_ISA=${isa} TDNN_ISA_${upper})
  # The loops are vectorised and unrolled by hand: -O3 adds only compile time.
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Werror=switch -Wno-psabi -ffp-contract=fast -fno-math-errno -fno-exceptions
    -fno-jump-tables $<$<CONFIG:Release>:-O2> ${ARGN})
  if(MINGW)  # whose stack GCC cannot align for AVX
    target_compile_options(${target} PRIVATE -Wa,-muse-unaligned-vector-move)
  endif()
  target_sources(tiny_dpcpp_nn PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

include(CheckCXXSourceCompiles)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" TDNN_X86_64)
check_cxx_symbol_exists(__aarch64__ "" TDNN_AARCH64)
tdnn_add_cpu_kernels(simd baseline)
tdnn_add_cpu_kernels(bfloat16 emulated)
if(TDNN_X86_64)
  tdnn_add_cpu_kernels(simd avx2 -mavx2 -mbmi -mfma)
  set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mbmi -mfma)
  tdnn_add_cpu_kernels(simd avx512 ${avx512})
  # These need GCC 10 with binutils 2.36, or Clang 12.
  set(CMAKE_REQUIRED_FLAGS -mavx512bf16)
  check_cxx_source_compiles("int main() { __asm__(\"tilerelease\"); }" TDNN_HAS_BFLOAT16)
  if(TDNN_HAS_BFLOAT16)
    tdnn_add_cpu_kernels(bfloat16 bfloat16 ${avx512} -mavx512bf16)
    target_compile_definitions(tiny_dpcpp_nn PRIVATE TDNN_HAS_BFLOAT16)
  else()
    message(WARNING "This compiler or its assembler does not know AMX and AVX512-BF16, so the CPU "
                    "back end will multiply only in float32.")
  endif()
elseif(TDNN_AARCH64)
  tdnn_add_cpu_kernels(simd neon)
endif()
