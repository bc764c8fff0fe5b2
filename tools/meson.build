# It is made twice, as libnccl.so.2 has one place in the build tree and another in the install.
launcher = {'VERSION': meson.project_version()}
isomem_run = find_program(
  configure_file(input: 'isomem-run', output: 'isomem-run', configuration: launcher + {'NCCL_DIR': '../lib/nccl'}),
)
install_data(
  configure_file(
    input: 'isomem-run', output: 'isomem-run.installed',
    configuration: launcher + {'NCCL_DIR': install_paths.get('LIBDIR_FROM_BINDIR') / 'isomem/nccl'},
  ),
  rename: 'isomem-run', install_dir: get_option('bindir'), install_mode: 'rwxr-xr-x',
)
# isomem-run looks for it in its own folder.
configure_file(
  input: 'isomem-watch-mpirun', output: 'isomem-watch-mpirun', configuration: {'VERSION': meson.project_version()},
  install_dir: get_option('bindir'), install_mode: 'rwxr-xr-x',
)

# Each wrapper is made twice: for the build tree, and with relative paths for the install.
foreach name, language : {'isomem-cc': 'c', 'isomem-c++': 'c++'}
  wrapper = {'LANGUAGE': language, 'ARCH_FLAGS': have_cuda ? ' '.join(nvcc_arch_flags) : '-arch=sm_80'}
  configure_file(input: 'isomem-cc.in', output: name, configuration: wrapper + {
    'HEADER_DIR': (meson.project_source_root() / 'include').replace('\'', '\'\\\'\''),
    'DEVICE_PARENT_DIR': meson.project_source_root().replace('\'', '\'\\\'\''),
    'LIBRARY_DIR': '../lib',
    'NVSHMEM_NAMES_DIR': '../lib/nvshmem',
  })
  to_install = configure_file(input: 'isomem-cc.in', output: name + '.installed', configuration: wrapper + {
    'HEADER_DIR': install_paths.get('HEADERS_FROM_BINDIR'),
    'DEVICE_PARENT_DIR': install_paths.get('HEADERS_FROM_BINDIR'),
    'LIBRARY_DIR': install_paths.get('LIBDIR_FROM_BINDIR'),
    'NVSHMEM_NAMES_DIR': '',
  })
  install_data(to_install, rename: name, install_dir: get_option('bindir'), install_mode: 'rwxr-xr-x')
endforeach

# OpenSHMEM's usual commands. Open MPI has the same names, so they are in a folder of their own.
to_bindir = run_command(relative_path, prefix / get_option('libexecdir') / 'isomem', prefix / get_option('bindir'), check: true)
foreach name, command : {
  'oshcc': 'isomem-cc', 'oshc++': 'isomem-c++', 'oshcxx': 'isomem-c++', 'oshCC': 'isomem-c++', 'oshrun': 'isomem-run',
}
  install_symlink(name, pointing_to: to_bindir.stdout().strip() / command, install_dir: get_option('libexecdir') / 'isomem')
endforeach

isomem_info = executable(
  'isomem-info', 'isomem-info.c', 'info/job.c', 'info/journals.c',
  c_args: [
    '-DISOMEM_GPU_ARCHS="@0@"'.format(have_cuda ? 'sm_' + ', sm_'.join(cuda_archs) : ''),
    '-DISOMEM_CUDA_RELEASE="@0@"'.format(have_cuda ? nvcc_release : ''),
  ],
  dependencies: isomem_internal_dep,
  install: true,
  build_rpath: '$ORIGIN/../lib/net', # where it looks for the UCX plug-in
  install_rpath: '$ORIGIN' / install_paths.get('LIBDIR_FROM_BINDIR') / 'isomem',
)

isomem_tune = executable(
  'isomem-tune', 'isomem-tune.c', tuning_text_sources,
  include_directories: lib_includes,
  dependencies: isomem_dep,
  install: true,
  install_rpath: '$ORIGIN' / install_paths.get('LIBDIR_FROM_BINDIR'),
)

subdir('bench')
isomem_bench = executable(
  'isomem-bench', bench_main,
  link_whole: [bench_objects, bench_gpu],
  dependencies: [isomem_dep, bench_deps, have_cuda ? cudart_dep : []],
  install: true,
  install_rpath: '$ORIGIN' / install_paths.get('LIBDIR_FROM_BINDIR'),
)

# isomem-info --check runs it from its own folder.
check_sources = []
foreach name : ['budget', 'links', 'machine', 'main', 'report', 'results', 'rma', 'rounding', 'speed', 'trial', 'watchdog']
  check_sources += files('info/check/@0@.c'.format(name))
endforeach
check_objects = static_library('check-objects', check_sources, dependencies: isomem_dep.partial_dependency(includes: true))
isomem_info_check = executable(
  'isomem-info-check',
  link_whole: [check_objects, bench_objects, bench_gpu],
  dependencies: [isomem_dep, bench_deps, dependency('threads'), have_cuda ? cudart_dep : []],
  install: true,
  install_rpath: '$ORIGIN' / install_paths.get('LIBDIR_FROM_BINDIR'),
)
