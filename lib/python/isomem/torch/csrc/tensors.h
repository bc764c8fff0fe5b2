// Where a tensor's memory lies, and how the backend keeps autograd in step with what it writes there.
#pragma once
#include <ATen/ATen.h>

namespace isomem_torch {

using at::Tensor;
using Tensors = std::vector<Tensor>;

// The backend's own copies are hidden from autograd and autocast, so a tensor may require a gradient.
struct PlainOperators : c10::impl::ExcludeDispatchKeyGuard {
    PlainOperators()
        : ExcludeDispatchKeyGuard(c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset) {}
};

inline bool is_dense(const Tensor &tensor) { return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg(); }

inline void *address_of(const Tensor &dense) { return const_cast<void *>(dense.const_data_ptr()); }

inline uintptr_t start_of(const Tensor &dense) { return reinterpret_cast<uintptr_t>(dense.const_data_ptr()); }

// A tensor that is not dense is copied in any case.
inline bool overlap(const Tensor &one, const Tensor &other) {
    return one.has_storage() && other.has_storage() && one.is_alias_of(other) && is_dense(one) && is_dense(other) &&
           start_of(one) < start_of(other) + other.nbytes() && start_of(other) < start_of(one) + one.nbytes();
}

// As gloo does, and NCCL does not.
inline void raise_version(const Tensor &tensor) {
    if (tensor.is_cpu() && !tensor.is_inference())
        tensor.unsafeGetTensorImpl()->bump_version();
}

} // namespace isomem_torch
