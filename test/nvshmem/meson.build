nvshmem_calls = ['host_calls.cpp', '../host/keep_mpi_loaded.c']
nvshmem_options = {'override_options': ['optimization=0'], 'include_directories': lib_includes}
nvshmem_env = {
  'NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME': '=lo', 'SHMEMX_NVLS': '1',
  'SHMEMX_CUBLASLT': 'none', 'SHMEMX_SCRATCH_SIZE': '4M', 'SHMEMX_TEAM_SCRATCH_SIZE': '4M',
}
pe_tests += {
  'name': 'nvshmem-host-calls-on-shim', 'suite': 'shim', 'pes': [3], 'timeout': 300,
  'env': nvshmem_env + {'ISOMEM_SHIM_MULTICAST': '1'},
  'program': executable(
    'host-calls-on-shim', nvshmem_calls,
    configure_file(input: shim_kernel_template, output: 'kernels.cpp', configuration: {'SOURCE': 'test/nvshmem/kernels.cu'}),
    dependencies: [isomem_nvshmem_dep, mpi_dep, shim_dep, dependency('dl')], kwargs: nvshmem_options,
  ),
}
if have_cuda
  pe_tests += {
    'name': 'nvshmem-host-calls', 'suite': 'gpu', 'pes': [3], 'env': nvshmem_env,
    'program': executable(
      'host-calls', nvshmem_calls, nvcc_object.process('kernels.cu', extra_args: nvshmem_include_flags),
      dependencies: [isomem_nvshmem_dep, mpi_dep, cudart_dep, dependency('dl')], kwargs: nvshmem_options + cuda_program,
    ),
  }
endif

test(
  'nvshmem', python, args: files('test_nvshmem.py'), env: test_env + (have_ucx ? loopback : {}), suite: 'tools', timeout: 400,
  depends: [executable('with-id', 'with_id.c', dependencies: isomem_nvshmem_dep), lib_plugins],
)
