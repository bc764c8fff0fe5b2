lib_sources += files(
  'bootstrap.c', 'interfaces.c', 'mesh.c', 'mesh_messages.c', 'nics.c', 'placement.c', 'plugin.c', 'rendezvous.c',
  'rendezvous_root.c', 'unique_id.c', 'vitals.c',
)

mpi_dep = dependency('ompi-c', required: false, include_type: 'system')
if not mpi_dep.found()
  mpi_dep = dependency('mpi', language: 'c', include_type: 'system', required: not get_option('python'))
endif
if not mpi_dep.found() # under torchrun, the Python package needs none
  subdir_done()
endif

lib_plugins += shared_module(
  'isomem-mpi', 'mpi_plugin.c',
  name_prefix: '',
  dependencies: mpi_dep,
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: plugin_dir,
)
