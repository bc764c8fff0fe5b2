/* What attaching and detaching the GPU do for the GEMM. */
#pragma once

/* Once the kernels are loaded: allows them their shared memory. */
int isomem_gemm_prepare(const char *call);

/* The next product looks for cuBLASLt again, as the settings then say. */
void isomem_blas_close(void);
