/* What NVML knows of two GPUs of this machine. It also sees those that CUDA_VISIBLE_DEVICES hides. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct isomem_gpu_pair {
    bool has_nvlink;
    bool has_atomics;
    bool crosses_cpu; /* their PCIe path goes through a host bridge, and not just through switches */
};

/* By PCI bus id. False if NVML is missing, or knows either GPU not. */
bool isomem_nvml_describe_pair(const char *one, const char *other, struct isomem_gpu_pair *pair);

/* GPUs with equal ones reach each other by NVLink, whatever their machines. */
struct isomem_nvlink_domain {
    unsigned char cluster[16];
    uint32_t clique;
};

/* False unless NVML says that the GPU has joined a fabric of several machines. */
bool isomem_nvml_find_domain(const char *bus_id, struct isomem_nvlink_domain *domain);
