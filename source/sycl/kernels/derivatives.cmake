# Otherwise the compiler gives some loops a second entry. The CPU device cannot vectorise those, so
# the launcher would refuse the kernel there.
set(single_entry FLAGS -mllvm -jump-thread-loop-header=false)

foreach(format Half Bfloat)
  foreach(pass Forward Backward)
    set(common ${single_entry} HEADER mlp/derivatives/intel.h)
    set(kernel derivatives::Intel${pass})
    tdnn_sycl_kernel(${common} TYPE "${kernel}<Xmx8<${format}>>" EMULATE)
    tdnn_sycl_kernel(${common} TYPE "${kernel}<Xmx16<${format}>>" EMULATE)
    tdnn_sycl_kernel(${common} TYPE "${kernel}<Plain<${format}>>")
  endforeach()
endforeach()
