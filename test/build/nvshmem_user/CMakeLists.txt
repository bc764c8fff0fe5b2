# As NVSHMEM's users write it. It knows nothing of isomem.
cmake_minimum_required(VERSION 3.18)
project(ring CXX)
find_package(NVSHMEM 3.2 REQUIRED HINTS "${NVSHMEM_HOME}/lib/cmake/nvshmem")
add_library(nvshmem_host ALIAS nvshmem::nvshmem_host)

add_custom_command(
  OUTPUT kernel.o DEPENDS ring.cu VERBATIM
  COMMAND "${NVCC}" -arch=sm_80 "-I${NVSHMEM_INCLUDE_DIR}" -c "${CMAKE_SOURCE_DIR}/ring.cu" -o kernel.o)
find_library(CUDART cudart_static REQUIRED HINTS "${CUDA_HOME}" PATH_SUFFIXES lib64 lib)
add_executable(ring report.cpp kernel.o)
target_include_directories(ring SYSTEM PRIVATE "${CUDA_HOME}/include")
target_link_libraries(ring PRIVATE nvshmem_host nvshmem::nvshmem_device "${CUDART}" ${CMAKE_DL_LIBS} rt pthread)
