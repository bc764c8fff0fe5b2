# find_package(NVSHMEM) on isomem. Every one of NVSHMEM's targets stands for isomem::nvshmem.
get_filename_component(NVSHMEM_LIB_DIR "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(NVSHMEM_LIB_DIR "${NVSHMEM_LIB_DIR}/../.." ABSOLUTE)
get_filename_component(NVSHMEM_INCLUDE_DIR "${NVSHMEM_LIB_DIR}/../include" ABSOLUTE)
include("${NVSHMEM_LIB_DIR}/../../../cmake/isomem/isomem-config.cmake")

foreach(_isomem_target nvshmem::nvshmem nvshmem::nvshmem_host nvshmem::nvshmem_device)
  if(NOT TARGET ${_isomem_target})
    add_library(${_isomem_target} INTERFACE IMPORTED)
    set_target_properties(${_isomem_target} PROPERTIES INTERFACE_LINK_LIBRARIES isomem::nvshmem)
  endif()
endforeach()
unset(_isomem_target)
