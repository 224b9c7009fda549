target_sources(tiny_dpcpp_nn PRIVATE adam.cpp encoding/encoding.cpp encoding/formula_part.cpp
                                     encoding/grid_part.cpp encoding/grid_plan.cpp)
