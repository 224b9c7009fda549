tdnn_sycl_kernel(HEADER optimizer/adam.h TYPE Adam)
