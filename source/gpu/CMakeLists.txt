target_sources(tiny_dpcpp_nn PRIVATE operations.cpp encoding/encoded_network.cpp encoding/encoding.cpp
                                     encoding/formula_part.cpp encoding/grid_gather.cpp
                                     encoding/grid_kernels.cpp encoding/grid_plan.cpp
                                     encoding/grid_scatter.cpp encoding/grid_source.cpp
                                     encoding/fused_parts.cpp)
target_sources(tiny_dpcpp_nn PRIVATE backend.cpp network/backward.cpp network/forward.cpp
                                     network/layout.cpp network/network.cpp network/planner.cpp
                                     network/intel_planner.cpp network/nvidia_planner.cpp)
target_sources(tiny_dpcpp_nn PRIVATE derivatives.cpp)
