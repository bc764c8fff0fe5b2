// The work of operations that are coalesced. It has no parts until they are launched.
#pragma once
#include "host_work.h"

namespace isomem_torch {

class CoalescedWork final : public c10d::Work {
  public:
    std::vector<WorkPointer> parts;

    explicit CoalescedWork(int rank) : Work(rank, c10d::OpType::COALESCED) {}

    bool wait(milliseconds timeout = kNoTimeout) override {
        const auto start = Clock::now();
        for (const WorkPointer &part : parts) {
            const milliseconds left = timeout - std::chrono::duration_cast<milliseconds>(Clock::now() - start);
            part->wait(timeout.count() > 0 ? std::max(left, milliseconds(1)) : kNoTimeout);
        }
        return true;
    }

    void synchronize() override {
        for (const WorkPointer &part : parts)
            part->synchronize();
    }

    bool isCompleted() override {
        return std::all_of(parts.begin(), parts.end(), [](const WorkPointer &part) { return part->isCompleted(); });
    }

    bool isSuccess() const override { return !exception(); }

    std::exception_ptr exception() const override {
        for (const WorkPointer &part : parts)
            if (std::exception_ptr failure = part->exception())
                return failure;
        return nullptr;
    }

    Tensors result() override {
        Tensors all;
        for (const WorkPointer &part : parts)
            for (Tensor &tensor : part->result())
                all.push_back(std::move(tensor));
        return all;
    }

    FuturePointer getFuture() override {
        if (parts.size() == 1)
            return parts[0]->getFuture();
        c10::List<FuturePointer> futures(c10::FutureType::create(c10::ListType::ofTensors()));
        for (const WorkPointer &part : parts)
            futures.push_back(part->getFuture());
        const auto give_results = [outputs = result()](c10::ivalue::Future &all) {
            (void)all.value(); // throws a part's error
            return c10::IValue(outputs);
        };
        return c10::collectAll(futures)->then(give_results, c10::ListType::ofTensors());
    }

    void abort() override {
        for (const WorkPointer &part : parts)
            part->abort();
    }
};

} // namespace isomem_torch
