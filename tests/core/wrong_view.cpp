// Passes a View of VIEW_TYPE as a one-axis int32 output. CMakeLists.txt says which error each wrong type must give.
#include <winnow/tensor.hpp>

winnow::Status<Kokkos::DefaultExecutionSpace> as_status(const Kokkos::View<VIEW_TYPE>& view) { return view; }
