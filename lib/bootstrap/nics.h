/* The machine's RDMA ports, as Linux lists them. */
#pragma once

enum { ISOMEM_NIC_LIST_BYTES = 256 };

/* Writes the ports that this PE should use to `list`, as "mlx5_0:1,mlx5_1:1"; or nothing, for no choice. Only the
 * fastest active ones count, since slower ones tend to be for storage or management. `folder` is /sys/class/infiniband,
 * and the GPU is as in isomem_placement_choose_nics. */
void isomem_nics_near_gpu(const char *folder, const char *gpu_bus_id, char list[ISOMEM_NIC_LIST_BYTES]);
