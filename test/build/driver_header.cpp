// Compiles only if lib/gpu/driver/driver.h agrees with the cuda.h on the include path. test_driver_header.py builds it.
#include "lib/gpu/driver/driver.h"

#define __CUDA_API_VERSION_INTERNAL // NOLINT(bugprone-reserved-identifier): declares every version of each call
#include <cuda.h>

#include <cstddef>
#include <type_traits>

static_assert(CUDA_VERSION / 1000 == EXPECTED_MAJOR);

template <class T>
constexpr bool is_whole_number = std::is_integral_v<T> || std::is_enum_v<T>;

// Whether a value of one type can be passed as one of the other.
template <class Ours, class Theirs>
constexpr bool passes_as() {
    if constexpr (std::is_void_v<Ours> || std::is_void_v<Theirs> || std::is_same_v<Ours, Theirs>)
        return true;
    else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>)
        return passes_as<std::remove_cv_t<std::remove_pointer_t<Ours>>,
                         std::remove_cv_t<std::remove_pointer_t<Theirs>>>();
    else
        return sizeof(Ours) == sizeof(Theirs) && is_whole_number<Ours> == is_whole_number<Theirs> &&
               std::is_class_v<Ours> == std::is_class_v<Theirs>;
}

template <class... Ours, class... Theirs>
constexpr bool same_call(int (*)(Ours...), CUresult (*)(Theirs...)) {
    if constexpr (sizeof...(Ours) == sizeof...(Theirs))
        return (passes_as<Ours, Theirs>() && ...);
    return false;
}

#define SAME_CALL(name, suffix, parameters)                                                                            \
    static_assert(same_call(decltype(isomem_driver::name)(), decltype (&name##suffix)()), #name);
ISOMEM_DRIVER_CALLS(SAME_CALL)
ISOMEM_DRIVER_MULTICAST_CALLS(SAME_CALL)

#define SAME_FIELD(Ours, ours, Theirs, theirs)                                                                         \
    static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs) && sizeof(Ours::ours) == sizeof(Theirs::theirs) &&  \
                      sizeof(Ours) == sizeof(Theirs),                                                                  \
                  #Ours "." #ours)
SAME_FIELD(cu_fabric_handle, bytes, CUmemFabricHandle, data);
SAME_FIELD(cu_location, type, CUmemLocation, type);
SAME_FIELD(cu_location, id, CUmemLocation, id);
SAME_FIELD(cu_allocation, type, CUmemAllocationProp, type);
SAME_FIELD(cu_allocation, handle_types, CUmemAllocationProp, requestedHandleTypes);
SAME_FIELD(cu_allocation, location, CUmemAllocationProp, location);
SAME_FIELD(cu_allocation, rdma_capable, CUmemAllocationProp, allocFlags.gpuDirectRDMACapable);
SAME_FIELD(cu_access, location, CUmemAccessDesc, location);
SAME_FIELD(cu_access, flags, CUmemAccessDesc, flags);
SAME_FIELD(cu_multicast, devices, CUmulticastObjectProp, numDevices);
SAME_FIELD(cu_multicast, bytes, CUmulticastObjectProp, size);
SAME_FIELD(cu_multicast, handle_types, CUmulticastObjectProp, handleTypes);
SAME_FIELD(cu_multicast, flags, CUmulticastObjectProp, flags);
SAME_FIELD(cu_launch_attribute, id, CUlaunchAttribute, id);
SAME_FIELD(cu_launch_attribute, value.flag, CUlaunchAttribute, value.programmaticStreamSerializationAllowed);
SAME_FIELD(cu_launch_attribute, value.size, CUlaunchAttribute, value.clusterDim);
SAME_FIELD(cu_launch, grid[0], CUlaunchConfig, gridDimX);
SAME_FIELD(cu_launch, block[0], CUlaunchConfig, blockDimX);
SAME_FIELD(cu_launch, shared_bytes, CUlaunchConfig, sharedMemBytes);
SAME_FIELD(cu_launch, stream, CUlaunchConfig, hStream);
SAME_FIELD(cu_launch, attributes, CUlaunchConfig, attrs);
SAME_FIELD(cu_launch, attribute_count, CUlaunchConfig, numAttrs);

#define SAME_VALUE(ours, name, value) static_assert((long long)(value) == (long long)(name), #ours);
ISOMEM_DRIVER_CONSTANTS(SAME_VALUE)
