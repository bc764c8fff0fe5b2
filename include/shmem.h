/* OpenSHMEM 1.6, with the names that earlier versions had. Valid C11 and C++; needs no CUDA or MPI header.
 * A bad argument to a call that cannot return an error prints a message and ends the job. */
#ifndef ISOMEM_SHMEM_H
#define ISOMEM_SHMEM_H

#include "shmem/base.h"

#if (defined __CUDACC__ || defined ISOMEM_DEVICE_PASS) && !defined SHMEMX_NO_DEVICE_CALLS
#include "device/api.cuh"
#endif

#ifndef __CUDACC_RTC__
#include "shmem/constants.h"
#include "shmem/type_tables.h"

#define ISOMEM_API(name) name
#include "shmem/routines.h"
#undef ISOMEM_API

#include "shmem/generic.h"
#include "shmem/volatile_overloads.h"
#endif

#endif
