/* What NVML knows of two GPUs of this machine. It also sees those that CUDA_VISIBLE_DEVICES hides. */
#pragma once
#include <stdbool.h>

struct isomem_gpu_pair {
    bool has_nvlink;
    bool has_atomics;
    bool crosses_cpu; /* their PCIe path goes through a host bridge, and not just through switches */
};

/* By PCI bus id. False if NVML is missing, or knows either GPU not. */
bool isomem_nvml_describe_pair(const char *one, const char *other, struct isomem_gpu_pair *pair);
