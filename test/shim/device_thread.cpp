// The device thread: starts tasks, hands out SMs, and runs the resident blocks round by round.
#include "entry.h"
#include "grid.h"
#include "links.h"
#include "store_buffer.h"

#include <chrono>
#include <list>
#include <pthread.h>
#include <sys/prctl.h>
#include <thread>

namespace shim {
namespace {

class Device {
  public:
    [[noreturn]] void run() {
        for (;;) {
            schedule.progressed = false;
            for (const auto &task : take_ready_tasks(grids.empty()))
                start(task);
            fill_sms();
            run_blocks();
            schedule.round++;
            commit_due_stores();
            retire_grids();
            pace();
        }
    }

  private:
    void start(const std::shared_ptr<Task> &task) {
        schedule.progressed = true;
        const Work &work = *task->work;
        if (work.kernel && !kernel_fault) {
            const dim3 size = work.kernel->grid;
            grids.push_back({task, &*work.kernel, uint64_t{size.x} * size.y * size.z});
            return;
        }
        if (work.action && !kernel_fault)
            work.action();
        finish(*task);
    }

    // A block has an SM to itself until it ends. Kernels get SMs in the order in which they became ready.
    void fill_sms() {
        for (Grid &grid : grids)
            while (grid.started < grid.blocks && blocks.size() < static_cast<size_t>(knobs().free_sms))
                blocks.push_back(std::make_unique<Block>(grid, grid.started++));
    }

    void run_blocks() {
        for (size_t left = blocks.size(); left > 0 && !kernel_fault; left--) {
            std::swap(blocks[left - 1], blocks[schedule.random.below(static_cast<uint32_t>(left))]);
            Block &block = *blocks[left - 1];
            block.run_round();
            if (block.live == 0) {
                block.trigger();
                block.grid.ended++;
                blocks.erase(blocks.begin() + static_cast<ptrdiff_t>(left - 1));
            }
        }
    }

    // A kernel's stores drain at their own pace even after its threads have ended, and only then is it done.
    void retire_grids() {
        if (kernel_fault) {
            commit_all_stores();
            std::move(blocks.begin(), blocks.end(), std::back_inserter(stopped));
            blocks.clear();
        }
        grids.remove_if([](const Grid &grid) {
            if (!kernel_fault && (grid.ended < grid.blocks || grid.buffered_stores > 0 || !grid.previous_done()))
                return false;
            if (counting())
                count_end_of_kernel(grid);
            finish(*grid.task);
            schedule.progressed = true;
            return true;
        });
    }

    // There are more PEs than cores, and the one that we wait for needs a core. But most rounds without progress are
    // only the shim's own random delays, and far shorter than a sleep, so those get to pass first.
    void pace() {
        using namespace std::chrono_literals;
        if (schedule.progressed) {
            nap = 0us;
        } else if (std::chrono::steady_clock::now() - polling_since < 30us) {
            return;
        } else {
            nap = std::min(nap + 50us, 1000us);
            std::this_thread::sleep_for(nap);
        }
        polling_since = std::chrono::steady_clock::now();
    }

    std::list<Grid> grids;
    std::vector<std::unique_ptr<Block>> blocks;
    std::vector<std::unique_ptr<Block>> stopped; // by a fault; their fibers never run again
    std::chrono::steady_clock::time_point polling_since;
    std::chrono::microseconds nap{0};
};

} // namespace

void run_device() {
    // Both only help: one a debugger, the other short sleeps.
    (void)pthread_setname_np(pthread_self(), "simulated-gpu");
    (void)prctl(PR_SET_TIMERSLACK, 1000);
    schedule.random = Random(knobs().seed * 0x9e3779b97f4a7c15U);
    Device().run();
}

} // namespace shim
