# The drop-in for NCCL. It is a library of its own that uses only the public calls, in a folder that no loader searches.
libnccl = shared_library(
  'nccl',
  files(
    'close.c', 'collectives.c', 'comm.c', 'create.c', 'driver.c', 'errors.c', 'group.c', 'launch.c', 'memory.c',
    'operators.c', 'order.c', 'queries.c', 'tasks.c', 'unsupported.c', 'windows.c',
  ),
  dependencies: [isomem_dep, dependency('threads'), dependency('dl')],
  gnu_symbol_visibility: 'hidden',
  link_args: '-Wl,-z,nodelete', # its threads and error handlers must outlive a dlclose
  soversion: '2',
  build_rpath: '$ORIGIN/../..', # for the wheel, which has a plain copy
  install_rpath: '$ORIGIN/../..',
  install: true,
  install_dir: plugin_dir / 'nccl',
)
