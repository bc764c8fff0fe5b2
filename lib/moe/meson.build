lib_sources += files(
  'config.c', 'faults.c', 'forwarding.c', 'gpu.c', 'host_combine.c', 'host_dispatch.c', 'host_plan.c', 'host_routed.c',
  'remote.c', 'routed.c', 'router.c',
)
lib_kernels += {'moe': {'source': files('kernels.cu')}, 'moe_remote': {'source': files('remote_kernels.cu')}}
