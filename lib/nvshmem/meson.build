# What the headers of include/nvshmem need from the library, and the list of names that they include.
lib_sources += files('buffers.c', 'start.c', 'symmetric.c', 'teams.c')
configure_file(
  output: 'nvshmem_names.h', input: 'names.py', command: [find_program('python3'), '@INPUT@'], capture: true,
  install_dir: header_dir / 'nvshmem',
)
nvshmem_includes = include_directories('../../include/nvshmem', '.')
nvshmem_include_flags = ['-I' + meson.project_source_root() / 'include/nvshmem', '-I' + meson.current_build_dir()]
