# The list of operations: a header under kernels/, then the types in it. Each type gets an entry in
# table.cpp, for every back end, and a SPIR-V module.
function(tdnn_operations header)
  set_property(GLOBAL APPEND_STRING PROPERTY tdnn_operation_includes
               "#include \"tiny_dpcpp_nn/kernels/${header}\"\n")
  foreach(type IN LISTS ARGN)
    set_property(GLOBAL APPEND_STRING PROPERTY tdnn_operation_entries " X(\"${header}\", ${type})")
    set_property(GLOBAL APPEND PROPERTY tdnn_operations "${header} ${type}")
  endforeach()
endfunction()

tdnn_operations(training/adam.h Adam)
tdnn_operations(training/loss.h Loss)
tdnn_operations(rays/accumulate.h Accumulate AccumulateBackward)
tdnn_operations(rays/accumulate.h AccumulateByIndex AccumulateByIndexBackward)
tdnn_operations(rays/boxes.h IntersectBoxes)
tdnn_operations(rays/compaction.h ListTrue)
tdnn_operations(rays/composite.h Composite CompositeBackward)
tdnn_operations(rays/distortion.h Distortion DistortionBackward)
foreach(rule "" EvenSkips Tanh Sphere)
  tdnn_operations(rays/march.h CountSamples${rule} PlaceSamples${rule})
endforeach()
tdnn_operations(rays/occupancy.h PackGrid)
tdnn_operations(rays/packing.h FindRuns PackInfo)
tdnn_operations(rays/pruning.h CountVisible CopyVisible)
tdnn_operations(rays/resample.h SearchSorted Resample ResamplePacked)
tdnn_operations(rays/scan.h Scan ScanBackward)
tdnn_operations(rays/slots.h NoteOverflow)
tdnn_operations(scene/cameras.h CameraRays CameraRaysBackward)
tdnn_operations(scene/cube_sampling.h MarkSamples PackMarked KeepVisible RayGradients)
tdnn_operations(scene/early_exit.h TakeSamples BlendSamples)
tdnn_operations(scene/features.h JoinFeatures JoinFeaturesBackward)
tdnn_operations(scene/pixels.h DrawPixels)
tdnn_operations(scene/ray_loss.h RayLoss)

get_property(includes GLOBAL PROPERTY tdnn_operation_includes)
get_property(entries GLOBAL PROPERTY tdnn_operation_entries)
file(CONFIGURE OUTPUT operation_list.h CONTENT "@includes@#define TDNN_OPERATIONS(X)@entries@\n")

target_sources(tiny_dpcpp_nn PRIVATE adam_step.cpp arguments.cpp table.cpp)
set_source_files_properties(
  table.cpp TARGET_DIRECTORY tiny_dpcpp_nn PROPERTIES
  INCLUDE_DIRECTORIES "${CMAKE_CURRENT_BINARY_DIR}"
  COMPILE_OPTIONS "-fno-math-errno;-fno-trapping-math;-fno-strict-aliasing")
