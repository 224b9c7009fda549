target_sources(tiny_dpcpp_nn PRIVATE
  backend.cpp encoding.cpp grid_gradient.cpp isa.cpp network.cpp operations.cpp pages.cpp threads.cpp)
target_sources(tiny_dpcpp_nn PRIVATE derivatives.cpp)

# Compiles the kernels once more, in the namespace `isa`, with the flags that follow.
function(tdnn_add_cpu_kernels isa)
  set(target tdnn_cpu_${isa})
  string(TOUPPER ${isa} upper)
  add_library(${target} OBJECT simd/kernels.cpp)
  target_include_directories(${target} PRIVATE .. ../../include)
  target_compile_definitions(${target} PRIVATE TDNN_ISA=${isa} TDNN_ISA_${upper})
  # The loops are vectorised and unrolled by hand: -O3 adds only compile time.
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Werror=switch -Wno-psabi -ffp-contract=fast -fno-math-errno -fno-exceptions
    $<$<CONFIG:Release>:-O2> ${ARGN})
  if(MINGW)  # whose stack GCC cannot align for AVX
    target_compile_options(${target} PRIVATE -Wa,-muse-unaligned-vector-move)
  endif()
  target_sources(tiny_dpcpp_nn PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" TDNN_X86_64)
check_cxx_symbol_exists(__aarch64__ "" TDNN_AARCH64)
tdnn_add_cpu_kernels(baseline)
if(TDNN_X86_64)
  tdnn_add_cpu_kernels(avx2 -mavx2 -mbmi -mfma)
  tdnn_add_cpu_kernels(avx512 -mavx512f -mavx512dq -mavx512vl -mbmi -mfma)
elseif(TDNN_AARCH64)
  tdnn_add_cpu_kernels(neon)
endif()
