# Each folder adds its files() to lib_sources, and its .cu files to lib_kernels. A plug-in is a shared_module()
# installed in plugin_dir and added to lib_plugins.
lib_sources = []
lib_kernels = {}
lib_args = []
lib_plugins = []
hwloc_dep = dependency('hwloc', version: '>=2.0', include_type: 'system')
lib_deps = [hwloc_dep, dependency('threads'), dependency('dl'), cc.find_library('m')]
plugin_dir = get_option('libdir') / 'isomem'

# Each folder includes only those before it, which tools/lint checks.
layers = ['core', 'bootstrap', 'net', 'heap', 'team', 'gpu', 'rma', 'coll', 'remote', 'messages', 'gemm', 'moe', 'norm', 'tune', 'runtime', 'nvshmem']
foreach layer : layers
  subdir(layer)
endforeach

# Each file of kernels becomes one image, which the library holds and hands to the driver. So it links no CUDA.
gpu_images = []
foreach name, kernels : have_cuda ? lib_kernels : {}
  # Only the optimiser shows whether wgmma's accumulators stay in registers.
  flags = kernels.has_key('wgmma') ? nvcc_wgmma_arch_flags : nvcc_kernel_arch_flags + nvcc_quick_flags
  flags += kernels.has_key('serves_inbound') ? [] : ['-DISOMEM_LEAVES_ROOM']
  gpu_images += custom_target(
    name + '.fatbin', input: kernels['source'], output: name + '.fatbin', depfile: name + '.fatbin.d',
    command: [
      nvcc, nvcc_flags, flags, '-I' + meson.current_source_dir(), '--threads=0', '-Xfatbin=-compress-all', '-fatbin',
      '-MD', '-MF', '@DEPFILE@', '@INPUT@', '-o', '@OUTPUT@',
    ],
  )
endforeach
lib_sources += custom_target(
  'images.S', output: 'images.S',
  command: [find_program('gpu/launch/embed-images'), '@OUTPUT@', have_cuda ? gpu_images : lib_kernels.keys()],
)
lib_args += '-DISOMEM_GPU_ARCHS="@0@"'.format(have_cuda ? 'sm_' + ', sm_'.join(cuda_archs) : '')

lib_objects = static_library(
  'isomem-objects', lib_sources,
  c_args: lib_args,
  include_directories: lib_includes,
  dependencies: lib_deps,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)

soversion = '0'
libisomem = shared_library(
  'isomem',
  link_whole: lib_objects,
  dependencies: lib_deps,
  # Its threads and exit hooks must outlive a dlclose.
  link_args: ['-Wl,-z,nodelete', '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
  link_depends: ['exports.map', lib_plugins], # so that building one program is enough to run it
  version: meson.project_version(),
  soversion: soversion,
  install: true,
)

isomem_dep = declare_dependency(link_with: libisomem, include_directories: public_includes)
meson.override_dependency('isomem', isomem_dep)
isomem_nvshmem_dep = declare_dependency(dependencies: isomem_dep, include_directories: nvshmem_includes)
meson.override_dependency('isomem-nvshmem', isomem_nvshmem_dep)

subdir('nccl')

# In place of isomem_dep, for a tool or a unit test that calls hidden functions.
isomem_internal_dep = declare_dependency(link_with: lib_objects, include_directories: lib_includes, dependencies: lib_deps)

# Installed files find each other by relative paths, so that an install can be moved.
relative_path = ['realpath', '--canonicalize-missing', '--no-symlinks', '--relative-to']
prefix = get_option('prefix')
install_paths = configuration_data({'VERSION': meson.project_version(), 'SOVERSION': soversion})
foreach name, ends : {
  'HEADERS_FROM_LIBDIR': [get_option('libdir'), header_dir],
  'HEADERS_FROM_BINDIR': [get_option('bindir'), header_dir],
  'LIBDIR_FROM_BINDIR': [get_option('bindir'), get_option('libdir')],
  'PREFIX_FROM_LIBDIR': [get_option('libdir'), ''],
}
  install_paths.set(name, run_command(relative_path, prefix / ends[0], prefix / ends[1], check: true).stdout().strip())
endforeach

foreach name : ['isomem.pc', 'isomem-nvshmem.pc']
  configure_file(
    input: name + '.in', output: name, configuration: install_paths,
    install_dir: get_option('libdir') / 'pkgconfig',
  )
endforeach
foreach name : ['isomem-config.cmake', 'isomem-config-version.cmake']
  configure_file(
    input: name + '.in', output: name, configuration: install_paths, format: 'cmake@',
    install_dir: get_option('libdir') / 'cmake/isomem',
  )
endforeach
subdir('nvshmem/home')
