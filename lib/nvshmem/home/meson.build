# A folder that is laid out as an install of NVSHMEM, for build files that name NVSHMEM_HOME.
home = get_option('libdir') / 'isomem/nvshmem'
foreach name : ['nvshmem.h', 'nvshmemx.h']
  configure_file(
    input: 'header.h.in', output: name, install_dir: home / 'include',
    configuration: {'HEADER': '../../..' / install_paths.get('HEADERS_FROM_LIBDIR') / 'nvshmem' / name},
  )
endforeach
# The device headers look for this on the include path.
install_symlink(
  'shmem', pointing_to: '../../..' / install_paths.get('HEADERS_FROM_LIBDIR') / 'shmem', install_dir: home / 'include',
)

# The last is what a program that was linked with any of the others asks the loader for.
foreach name : ['libnvshmem.so', 'libnvshmem_host.so', 'libnvshmem_host.so.3', 'libisomem.so.' + soversion]
  install_symlink(name, pointing_to: '../../../libisomem.so.' + soversion, install_dir: home / 'lib')
endforeach
# An empty archive, since the device calls are in the headers.
configure_file(output: 'libnvshmem_device.a', command: ['echo', '!<arch>'], capture: true, install_dir: home / 'lib')

install_data('NVSHMEMConfig.cmake', install_dir: home / 'lib/cmake/nvshmem')
configure_file(
  input: '../../isomem-config-version.cmake.in', output: 'NVSHMEMConfigVersion.cmake', format: 'cmake@',
  configuration: {'VERSION': '3.4.5'}, install_dir: home / 'lib/cmake/nvshmem', # as in nvshmem.h
)

if get_option('tools')
  install_symlink(
    'nvshmrun', install_dir: home / 'bin',
    pointing_to: '../../..' / install_paths.get('PREFIX_FROM_LIBDIR') / get_option('bindir') / 'isomem-run',
  )
endif
