# Those that source/operations/CMakeLists.txt lists.
get_property(operations GLOBAL PROPERTY tdnn_operations)
foreach(operation IN LISTS operations)
  separate_arguments(operation)
  list(POP_FRONT operation header)
  tdnn_sycl_kernel(HEADER ${header} TYPE ${operation})
endforeach()
