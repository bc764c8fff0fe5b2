// The library's own types, operations and calls, for PyTorch's.
#pragma once
#include <ATen/ATen.h>
#include <shmemx.h>
#include <torch/csrc/distributed/c10d/Types.hpp>

namespace isomem_torch {

using c10d::ReduceOp;

inline std::optional<shmemx_dtype_t> native_type(at::ScalarType type) {
    static constexpr std::pair<at::ScalarType, shmemx_dtype_t> types[] = {{at::kBFloat16, SHMEMX_BFLOAT16},
                                                                          {at::kFloat, SHMEMX_FLOAT32},
                                                                          {at::kHalf, SHMEMX_FLOAT16},
                                                                          {at::kDouble, SHMEMX_FLOAT64},
                                                                          {at::kLong, SHMEMX_INT64},
                                                                          {at::kUInt64, SHMEMX_UINT64},
                                                                          {at::kInt, SHMEMX_INT32},
                                                                          {at::kUInt32, SHMEMX_UINT32},
                                                                          {at::kChar, SHMEMX_INT8},
                                                                          {at::kByte, SHMEMX_UINT8},
                                                                          {at::kBool, SHMEMX_UINT8},
                                                                          {at::kFloat8_e4m3fn, SHMEMX_FLOAT8_E4M3},
                                                                          {at::kFloat8_e5m2, SHMEMX_FLOAT8_E5M2}};
    for (const auto &[theirs, ours] : types)
        if (theirs == type)
            return ours;
    return std::nullopt;
}

inline shmemx_op_t native_op(const ReduceOp &op, at::ScalarType type) {
    const bool is_bool = type == at::kBool;
    switch (op.op_) {
    case ReduceOp::SUM:
        return is_bool ? SHMEMX_MAX : SHMEMX_SUM;
    case ReduceOp::PRODUCT:
        return is_bool ? SHMEMX_MIN : SHMEMX_PROD;
    case ReduceOp::MIN:
        return SHMEMX_MIN;
    case ReduceOp::MAX:
        return SHMEMX_MAX;
    case ReduceOp::AVG:
        TORCH_CHECK_TYPE(!is_bool, "isomem: AVG takes numbers, and the tensor is Bool");
        return SHMEMX_AVG;
    case ReduceOp::PREMUL_SUM:
        TORCH_CHECK_TYPE(at::isFloatingType(type), "isomem: PREMUL_SUM takes floating-point tensors, and not ", type);
        return SHMEMX_SUM;
    default:
        TORCH_CHECK_VALUE(false, "isomem: the ReduceOp has the number ", int(op.op_), ", which is no operation");
    }
}

// shmemx_group would do, but its errors would name that and not the operation.
inline int make_call(shmem_team_t team, const shmemx_call_t &call, cudaStream_t stream) {
    const auto &[kind, dest, src, count, dtype, op, root, options] = call;
    if (options)
        return shmemx_group(team, &call, 1, stream);
    return kind == SHMEMX_CALL_ALLREDUCE   ? shmemx_allreduce(team, dest, src, count, dtype, op, stream)
           : kind == SHMEMX_CALL_ALLGATHER ? shmemx_allgather(team, dest, src, count, stream)
           : kind == SHMEMX_CALL_ALLTOALL  ? shmemx_alltoall(team, dest, src, count, stream)
           : kind == SHMEMX_CALL_BROADCAST ? shmemx_broadcast(team, dest, src, count, root, stream)
           : kind == SHMEMX_CALL_REDUCE    ? shmemx_reduce(team, dest, src, count, dtype, op, root, stream)
                                           : shmemx_reduce_scatter(team, dest, src, count, dtype, op, stream);
}

} // namespace isomem_torch
