// Turns PyTorch's operations into calls of the library. A batch is one operation, or all that are coalesced.
#pragma once
#include "native.h"
#include "tensors.h"

#include <list>

namespace isomem_torch {

class Batch {
  public:
    std::optional<c10::Device> device;
    Tensors outputs; // the result of the work
    Tensors others;  // whatever else must live until it is over
    int64_t elements_in = 0, elements_out = 0;

    Batch(int rank, int size) : rank_(rank), size_(size) {}
    Batch(Batch &&) = default;

    bool is_on_gpu() const { return device && device->is_cuda(); }
    bool has_copies() const { return !afterwards_.empty(); }

    void all_reduce(const Tensor &tensor, const ReduceOp &op) {
        if (tensor.is_sparse())
            return all_reduce_sparse(tensor, op);
        const Tensor dense = read(tensor);
        reduction(SHMEMX_CALL_ALLREDUCE, dense, dense, op, 0);
        give_back(tensor, dense);
    }

    void reduce(const Tensor &tensor, const ReduceOp &op, int64_t root) {
        if (check_rank("root", root) == rank_) {
            const Tensor dense = read(tensor);
            reduction(SHMEMX_CALL_REDUCE, dense, dense, op, rank_);
            give_back(tensor, dense);
        } else {
            reduction(SHMEMX_CALL_REDUCE, {}, read(tensor), op, root);
            add_output(tensor);
        }
    }

    void broadcast(const Tensor &tensor, int64_t root) {
        const bool is_root = check_rank("root", root) == rank_;
        const Tensor dense = is_root ? read(tensor) : write(tensor);
        move(SHMEMX_CALL_BROADCAST, dense, dense, root);
        if (is_root)
            add_output(tensor);
    }

    void all_gather(const Tensor &whole, const Tensor &part) {
        check_parts("all_gather", "output", whole, part);
        const Tensor dense = write(whole);
        move(SHMEMX_CALL_ALLGATHER, dense, read(part, is_out_of_place(part, whole)), 0);
        raise_version(whole);
    }

    void all_gather(at::TensorList parts, const Tensor &mine) {
        check_list("all_gather", parts, mine);
        check_own_part("all_gather", parts, mine);
        const Tensor source = read(mine, is_out_of_place(mine, parts));
        if (is_worth_joining(parts)) {
            const Tensor whole = keep(at::empty({size_, source.numel()}, source.options()));
            move(SHMEMX_CALL_ALLGATHER, whole, source, 0);
            for (int rank = 0; rank < size_; rank++)
                give_back(admit(parts[rank]), whole[rank].view(parts[rank].sizes()));
        } else {
            for (int rank = 0; rank < size_; rank++) {
                const Tensor part = write(parts[rank]);
                move(SHMEMX_CALL_BROADCAST, part, rank == rank_ ? source : part, rank);
            }
        }
        for (const Tensor &part : parts)
            raise_version(part);
    }

    void reduce_scatter(const Tensor &part, const Tensor &whole, const ReduceOp &op) {
        check_parts("reduce_scatter", "input", whole, part);
        const Tensor dense = room_for(part, is_out_of_place(part, whole));
        reduction(SHMEMX_CALL_REDUCE_SCATTER, dense, read(whole), op, 0);
        give_back(part, dense);
        raise_version(part);
    }

    void reduce_scatter(const Tensor &mine, at::TensorList parts, const ReduceOp &op) {
        check_list("reduce_scatter", parts, mine);
        check_own_part("reduce_scatter", parts, mine);
        if (is_worth_joining(parts)) {
            Tensors flat;
            for (const Tensor &part : parts)
                flat.push_back(admit(part).reshape(-1));
            return reduce_scatter(mine, at::cat(flat), op);
        }
        const Tensor dense = room_for(mine, is_out_of_place(mine, parts));
        for (int rank = 0; rank < size_; rank++)
            reduction(SHMEMX_CALL_REDUCE, rank == rank_ ? dense : Tensor(), read(parts[rank]), op, rank);
        give_back(mine, dense);
        raise_version(mine);
    }

    void all_to_all(const Tensor &output, const Tensor &input, at::IntArrayRef output_rows,
                    at::IntArrayRef input_rows) {
        check_type("all_to_all_single", output, input);
        const Tensor dest = write(output), src = read(input, overlap(input, output));
        if (output_rows.empty() && input_rows.empty())
            return all_to_all_evenly(dest, src);
        split(recvs_, dest, output_rows);
        split(sends_, src, input_rows);
        is_collective_exchange_ = true;
    }

    void all_to_all(at::TensorList received, at::TensorList sent) {
        check_list("all_to_all", received, sent.empty() ? Tensor() : sent[0]);
        check_list("all_to_all", sent, received[0]);
        if (outputs.empty()) // a coalesced batch grows by doubling
            outputs.reserve(size_), others.reserve(size_);
        for (int rank = 0; rank < size_; rank++) {
            receive(received[rank], rank);
            const auto is_in_the_way = [&](const Tensor &part) { return overlap(part, sent[rank]); };
            sends_.push_back(
                message(read(sent[rank], std::any_of(received.begin(), received.end(), is_in_the_way)), rank));
        }
        is_collective_exchange_ = true;
    }

    void gather(at::TensorList parts, const Tensor &mine, int64_t root) {
        if (check_rank("root", root) == rank_) {
            check_list("gather", parts, mine);
            check_own_part("gather", parts, mine);
            for (int rank = 0; rank < size_; rank++)
                receive(parts[rank], rank);
            sends_.push_back(message(read(mine, is_out_of_place(mine, parts)), root));
        } else {
            send(mine, root);
        }
        is_collective_exchange_ = true;
    }

    void gather_into(const Tensor &whole, const Tensor &mine, int64_t root) {
        if (check_rank("root", root) != rank_)
            return gather({}, mine, root);
        check_parts("gather", "output", whole, mine);
        split(recvs_, write(whole).view(-1), {});
        sends_.push_back(message(read(mine, is_out_of_place(mine, whole)), root));
        is_collective_exchange_ = true;
    }

    void scatter(const Tensor &mine, at::TensorList parts, int64_t root) {
        if (check_rank("root", root) == rank_) {
            check_list("scatter", parts, mine);
            check_own_part("scatter", parts, mine);
            for (int rank = 0; rank < size_; rank++)
                sends_.push_back(message(read(parts[rank], overlap(parts[rank], mine)), rank));
        }
        receive(mine, root);
        is_collective_exchange_ = true;
    }

    // `pe` is the peer's number in the team that the batch goes to.
    void send(const Tensor &tensor, int64_t pe) {
        sends_.push_back(message(read(tensor), pe));
        add_output(tensor);
    }

    void receive(const Tensor &tensor, int64_t pe) { recvs_.push_back(message(write(tensor), pe)); }

    int check_rank(const char *what, int64_t rank) const {
        TORCH_CHECK_VALUE(rank >= 0 && rank < size_, "isomem: the ", what, " is rank ", rank,
                          " of the group, allowed 0..", size_ - 1);
        return static_cast<int>(rank);
    }

    // Contiguous memory with the tensor's values: its own, if it can be.
    Tensor read(const Tensor &tensor, bool needs_copy = false) {
        elements_in += tensor.numel();
        if (is_dense(admit(tensor)) && !needs_copy)
            return keep(tensor);
        return keep(at::empty(tensor.sizes(), tensor.options()).copy_(tensor));
    }

    // Contiguous memory whose values the tensor has once the batch is over.
    Tensor write(const Tensor &tensor) {
        const Tensor dense = room_for(tensor);
        give_back(tensor, dense);
        return dense;
    }

    // Returns the library's code. Copies go to PyTorch's current stream, which must then be `stream`.
    int launch(shmem_team_t team, cudaStream_t stream) {
        int code = calls_.size() == 1 ? make_call(team, calls_[0], stream)
                   : calls_.empty()   ? SHMEMX_SUCCESS
                                      : shmemx_group(team, calls_.data(), calls_.size(), stream);
        if (!code && sends_.size() + recvs_.size())
            code = exchange(team, stream);
        return code ? code : finish(team, stream);
    }

    int finish(shmem_team_t team, cudaStream_t stream) {
        const PlainOperators plain;
        for (const Step &step : afterwards_)
            if (const int code = step(team, stream))
                return code;
        return SHMEMX_SUCCESS;
    }

  private:
    using Messages = c10::SmallVector<shmemx_message_t, 8>;
    using Step = std::function<int(shmem_team_t, cudaStream_t)>;

    // The library works in place only at this rank's own part. gloo allows any overlap, and NCCL does in its lists.
    bool is_out_of_place(const Tensor &mine, const Tensor &whole) const {
        return overlap(mine, whole) && start_of(mine) != start_of(whole) + rank_ * mine.nbytes();
    }

    bool is_out_of_place(const Tensor &mine, at::TensorList parts) const {
        for (int rank = 0; rank < size_; rank++)
            if (overlap(mine, parts[rank]) && (rank != rank_ || start_of(mine) != start_of(parts[rank])))
                return true;
        return false;
    }

    static shmemx_message_t message(const Tensor &dense, int64_t pe) {
        return {address_of(dense), dense.nbytes(), static_cast<int>(pe)};
    }

    static void check_type(const char *call, const Tensor &one, const Tensor &other) {
        TORCH_CHECK_VALUE(one.scalar_type() == other.scalar_type(), "isomem: ", call, " has tensors of ",
                          one.scalar_type(), " and of ", other.scalar_type(), ", allowed one type");
    }

    void check_parts(const char *call, const char *name, const Tensor &whole, const Tensor &part) const {
        check_type(call, whole, part);
        TORCH_CHECK_VALUE(whole.numel() == part.numel() * size_, "isomem: ", call, "'s ", name, " has ", whole.numel(),
                          " elements, allowed ", part.numel(), " for each of ", size_, " ranks");
    }

    void check_list(const char *call, at::TensorList parts, const Tensor &model) const {
        TORCH_CHECK_VALUE(std::ssize(parts) == size_ && model.defined(), "isomem: ", call, " has a list of ",
                          std::ssize(parts) == size_ ? 0 : parts.size(), " tensors, allowed one for each of ", size_,
                          " ranks");
        for (const Tensor &part : parts)
            check_type(call, part, model);
    }

    void check_own_part(const char *call, at::TensorList parts, const Tensor &mine) const {
        TORCH_CHECK_VALUE(parts[rank_].numel() == mine.numel(), "isomem: ", call, " has a tensor of ", mine.numel(),
                          " elements, allowed the ", parts[rank_].numel(), " of this rank's place in the list");
    }

    // A call for each rank needs no copy. But only on a GPU, and only if they are short, do those go as one launch.
    static bool is_worth_joining(at::TensorList parts) {
        constexpr size_t longest_in_one_launch = 64 << 10;
        const auto is_as_first = [&](const Tensor &part) { return part.numel() == parts[0].numel(); };
        return std::all_of(parts.begin(), parts.end(), is_as_first) &&
               (parts[0].is_cpu() || parts[0].nbytes() > longest_in_one_launch);
    }

    void take_device(const Tensor &tensor) {
        TORCH_CHECK_VALUE(tensor.is_cpu() || tensor.is_cuda(), "isomem: a tensor is on ", tensor.device(),
                          ", allowed the CPU or CUDA");
        if (!device)
            device = tensor.device();
        TORCH_CHECK_VALUE(*device == tensor.device(), "isomem: one call has tensors on ", *device, " and on ",
                          tensor.device());
    }

    const Tensor &admit(const Tensor &tensor) {
        TORCH_CHECK_TYPE(tensor.layout() == at::kStrided && !tensor.is_nested(), "isomem: a tensor is ",
                         tensor.is_nested() ? "nested" : c10::str(tensor.layout()),
                         ", allowed a dense one, or in all_reduce a sparse COO one");
        take_device(tensor);
        return tensor;
    }

    void add_output(const Tensor &tensor) {
        elements_out += tensor.numel();
        outputs.push_back(tensor);
    }

    Tensor keep(Tensor tensor) { return others.emplace_back(std::move(tensor)); }

    Tensor room_for(const Tensor &tensor, bool needs_copy = false) {
        return is_dense(admit(tensor)) && !needs_copy ? tensor : keep(at::empty(tensor.sizes(), tensor.options()));
    }

    void then_copy(const Tensor &to, const Tensor &from) {
        afterwards_.emplace_back([=](shmem_team_t, cudaStream_t) {
            to.copy_(from);
            return SHMEMX_SUCCESS;
        });
    }

    // Makes the tensor an output, with the values that `dense` has after the steps so far.
    void give_back(const Tensor &tensor, const Tensor &dense) {
        add_output(tensor);
        (void)tensor.mutable_data_ptr(); // ends any sharing with a lazy clone
        if (!dense.is_same(tensor))
            then_copy(tensor, dense);
    }

    void move(shmemx_call_kind_t kind, const Tensor &dest, const Tensor &src, int64_t root) {
        void *const to = dest.mutable_data_ptr();
        calls_.push_back({kind, to, address_of(src), src.nbytes(), SHMEMX_UINT8, SHMEMX_SUM, int(root), nullptr});
    }

    // Returns the rows.
    int64_t check_split(const Tensor &dense, at::IntArrayRef counts) const {
        const int64_t rows = dense.dim() ? dense.size(0) : 1;
        int64_t total = counts.empty() ? rows / size_ * size_ : 0;
        bool is_valid = counts.empty() || std::ssize(counts) == size_;
        for (const int64_t count : counts)
            is_valid = is_valid && count >= 0 && count <= rows && (total += count) <= rows;
        TORCH_CHECK_VALUE(is_valid && total == rows, "isomem: all_to_all_single cannot split ", rows, " rows into ",
                          counts.empty() ? "equal parts" : c10::str(counts), " for ", size_, " ranks");
        return rows;
    }

    void all_to_all_evenly(const Tensor &dest, const Tensor &src) {
        check_split(dest, {});
        check_split(src, {});
        TORCH_CHECK_VALUE(dest.numel() == src.numel(), "isomem: all_to_all_single's output has ", dest.numel(),
                          " elements, allowed the input's ", src.numel(), " if no splits are given");
        move(SHMEMX_CALL_ALLTOALL, dest, src, 0);
        calls_.back().nelems /= size_;
    }

    void split(Messages &messages, const Tensor &dense, at::IntArrayRef counts) const {
        const int64_t rows = check_split(dense, counts);
        const size_t row_bytes = rows ? dense.nbytes() / rows : 0;
        char *next = static_cast<char *>(address_of(dense));
        for (int rank = 0; rank < size_; rank++) {
            const size_t bytes = (counts.empty() ? rows / size_ : counts[rank]) * row_bytes;
            messages.push_back({next, bytes, rank});
            next += bytes;
        }
    }

    // A factor on the GPU is read as the kernel runs, and so in each replay of a graph.
    const shmemx_options_t *options_with_factor(const ReduceOp &op, const Tensor &src) {
        const auto *given = dynamic_cast<const c10d::NCCLPreMulSumSupplement *>(op.supplement_.get());
        TORCH_CHECK_VALUE(given, "isomem: PREMUL_SUM has no factor");
        const Tensor &tensor = given->tensor_factor;
        const Tensor factor =
            keep(tensor.defined() ? tensor.to(tensor.is_cpu() ? at::kCPU : src.device(), src.scalar_type())
                                  : at::scalar_tensor(given->double_factor, src.scalar_type()));
        shmemx_options_t &options = options_.emplace_back(shmemx_options_t SHMEMX_OPTIONS_INITIALIZER);
        options.factor = factor.const_data_ptr();
        options.factor_on_device = factor.is_cuda();
        return &options;
    }

    // Both tensors are contiguous. A rank that gets no result has no `dest`.
    void reduction(shmemx_call_kind_t kind, const Tensor &dest, const Tensor &src, const ReduceOp &op, int64_t root) {
        const at::ScalarType type = src.scalar_type();
        if (op.op_ == ReduceOp::BAND || op.op_ == ReduceOp::BOR || op.op_ == ReduceOp::BXOR)
            return bitwise_reduction(kind, dest, src, op.op_);
        if (src.is_complex()) {
            TORCH_CHECK_TYPE(op.op_ == ReduceOp::SUM || op.op_ == ReduceOp::AVG || op.op_ == ReduceOp::PREMUL_SUM,
                             "isomem: complex tensors take only SUM, AVG and PREMUL_SUM");
            return reduction(kind, dest.defined() ? at::view_as_real(dest) : dest, at::view_as_real(src), op, root);
        }
        if (type == at::kShort || type == at::kUInt16) {
            const Tensor wide = dest.defined() ? keep(at::empty(dest.sizes(), dest.options().dtype(at::kInt))) : dest;
            reduction(kind, wide, keep(src.to(at::kInt)), op, root);
            if (dest.defined())
                then_copy(dest, wide);
            return;
        }
        const std::optional<shmemx_dtype_t> dtype = native_type(type);
        TORCH_CHECK_TYPE(dtype, "isomem: tensors of ", type, " can be moved, but not reduced");
        void *const to = dest.defined() ? dest.mutable_data_ptr() : nullptr;
        const size_t count = src.numel() / (kind == SHMEMX_CALL_REDUCE_SCATTER ? size_ : 1);
        calls_.push_back({kind, to, address_of(src), count, *dtype, native_op(op, type), static_cast<int>(root),
                          op.op_ == ReduceOp::PREMUL_SUM ? options_with_factor(op, src) : nullptr});
    }

    // The library has none, so the ranks gather their tensors.
    void bitwise_reduction(shmemx_call_kind_t kind, const Tensor &dest, const Tensor &src, ReduceOp::RedOpType op) {
        TORCH_CHECK_TYPE(at::isIntegralType(src.scalar_type(), true),
                         "isomem: a bitwise reduction takes integers, and not ", src.scalar_type());
        const Tensor all = keep(at::empty({size_, static_cast<int64_t>(src.nbytes())}, src.options().dtype(at::kByte)));
        move(SHMEMX_CALL_ALLGATHER, all, src, 0);
        if (!dest.defined() || !dest.numel())
            return;
        const auto bytes = static_cast<int64_t>(dest.nbytes());
        const Tensor terms = all.narrow(1, kind == SHMEMX_CALL_REDUCE_SCATTER ? rank_ * bytes : 0, bytes);
        const Tensor result = dest.as_strided({dest.numel()}, {1}).view(at::kByte);
        afterwards_.emplace_back([=](shmem_team_t, cudaStream_t) {
            result.copy_(terms[0]);
            for (int64_t rank = 1; rank < terms.size(0); rank++)
                op == ReduceOp::BAND  ? result.bitwise_and_(terms[rank])
                : op == ReduceOp::BOR ? result.bitwise_or_(terms[rank])
                                      : result.bitwise_xor_(terms[rank]);
            return SHMEMX_SUCCESS;
        });
    }

    // The ranks gather how many entries each has, and then the entries. The host waits for the first.
    void all_reduce_sparse(const Tensor &tensor, const ReduceOp &op) {
        TORCH_CHECK_VALUE(op.op_ == ReduceOp::SUM, "isomem: sparse tensors take only SUM");
        take_device(tensor);
        const Tensor mine = tensor.coalesce(), indices = keep(mine._indices().t()), values = keep(mine._values());
        const Tensor counts = keep(at::empty({size_}, indices.options()));
        move(SHMEMX_CALL_ALLGATHER, counts, keep(at::full({1}, mine._nnz(), indices.options())), 0);
        add_output(tensor);
        afterwards_.emplace_back([=, rank = rank_, size = size_](shmem_team_t team, cudaStream_t stream) {
            const Tensor known = counts.cpu();
            if (const int code = shmemx_team_status(team))
                return code;
            const at::IntArrayRef lengths(known.const_data_ptr<int64_t>(), size);
            Batch entries(rank, size);
            const auto gather_rows = [&](const Tensor &rows) {
                std::vector<int64_t> shape = rows.sizes().vec();
                shape[0] = std::accumulate(lengths.begin(), lengths.end(), int64_t(0));
                Tensor all = at::empty(shape, rows.options());
                entries.all_gather(all.split_with_sizes(lengths), rows);
                return all;
            };
            const Tensor all_indices = gather_rows(indices), all_values = gather_rows(values);
            const int code = entries.launch(team, stream);
            if (!code && tensor.is_cuda())
                (void)counts.cpu(); // a kernel that fails leaves indices that are out of range
            if (code || shmemx_team_status(team))
                return code ? code : shmemx_team_status(team);
            tensor.copy_(at::_sparse_coo_tensor_unsafe(all_indices.t(), all_values, tensor.sizes(), tensor.options())
                             .coalesce());
            return int(SHMEMX_SUCCESS);
        });
    }

    // Programs count on short sends not waiting, and may post receives into one buffer.
    int exchange(shmem_team_t team, cudaStream_t stream) const {
        shmemx_message_options_t options = SHMEMX_MESSAGE_OPTIONS_INITIALIZER;
        options.buffered = 1;
        options.may_overlap = !is_collective_exchange_;
        // Messages take no turn among the collectives, so a rank that makes another call would show only as a timeout.
        const int code = stream == SHMEMX_STREAM_HOST ? shmemx_allgather(team, nullptr, nullptr, 0, stream) : 0;
        return code ? code
                    : shmemx_exchange_ex(team, sends_.data(), sends_.size(), recvs_.data(), recvs_.size(), stream,
                                         &options);
    }

    int rank_, size_;
    c10::SmallVector<shmemx_call_t, 1> calls_;
    std::list<shmemx_options_t> options_; // the calls point into it
    Messages sends_, recvs_;
    bool is_collective_exchange_ = false;
    std::vector<Step> afterwards_;
};

} // namespace isomem_torch
