lib_sources += files(
  'cost_model.c', 'descriptor.c', 'driver/links.c', 'driver/nvml.c',
  'buffer.c', 'driver/device.c', 'driver/driver.c', 'driver/peers.c', 'heap/alias_server.c', 'heap/aliases.c',
  'heap/malloc.c', 'heap/multicast.c', 'heap/provider_host.c', 'heap/provider_ipc.c', 'heap/provider_vmm.c',
  'heap/segments.c', 'heap/shareable.c', 'launch/device_code.c', 'launch/enqueue.c', 'launch/kernels.c', 'launch/room.c',
  'probe.c', 'profile.c', 'report.c', 'sharing.c', 'status.c', 'team.c', 'tuned.c',
)
lib_sources += files('driver/fabric.c', 'driver/visibility.c')
lib_kernels += {'service': {'source': files('launch/service.cu')}}
