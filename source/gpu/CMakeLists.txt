target_sources(tiny_dpcpp_nn PRIVATE
  backend.cpp derivatives.cpp operations.cpp variants.cpp
  encoding/encoded_network.cpp encoding/encoding.cpp encoding/formula_part.cpp
  encoding/fused_parts.cpp encoding/grid_gather.cpp encoding/grid_kernels.cpp encoding/grid_plan.cpp
  encoding/grid_scatter.cpp encoding/grid_source.cpp
  network/backward.cpp network/forward.cpp network/intel_planner.cpp network/layout.cpp
  network/network.cpp network/nvidia_planner.cpp network/planner.cpp)
