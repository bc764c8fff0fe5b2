install_env = {}
interface_depends = [libisomem]
install_depends = [libisomem, libnccl, lib_plugins, isomem_info, isomem_tune, isomem_bench]

if have_cuda
  compile = [nvcc, nvcc_flags, nvcc_quick_flags, nvcc_test_arch_flags]
  objects = {}
  foreach file : ['first', 'second']
    foreach rdc : ['false', 'true']
      name = '@0@-rdc-@1@'.format(file, rdc)
      objects += {name: custom_target(
        input: file + '_file.cu', output: name + '.o', depfile: name + '.d',
        command: [compile, '-rdc=' + rdc, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
      )}
    endforeach
  endforeach

  foreach mode, rdc : {'off': ['false', 'false'], 'on': ['true', 'true'], 'mixed': ['true', 'false']}
    parts = [objects['first-rdc-' + rdc[0]], objects['second-rdc-' + rdc[1]]]
    if mode != 'off'
      parts += custom_target(
        input: parts, output: 'device-link-@0@.o'.format(mode),
        command: [compile, '-dlink', '@INPUT@', '-o', '@OUTPUT@'],
      )
    endif
    program = executable('rdc-' + mode, parts, dependencies: [isomem_dep, cudart_dep], kwargs: cuda_program)
    pe_tests += {'name': 'two-files-rdc-' + mode, 'suite': 'gpu', 'program': program}
  endforeach

  pe_tests += {
    'name': 'kernel-in-shared-object',
    'suite': 'gpu',
    'program': executable('load_kernel', 'load_kernel.c', dependencies: [isomem_dep, dependency('dl')]),
    'args': [shared_module('kernel', objects['second-rdc-false'], dependencies: [isomem_dep, cudart_dep], kwargs: cuda_program)],
  }

  # As users build: the other programs are for one architecture only, and the library's kernels share their PTX.
  interface_depends += custom_target(
    input: 'every_header.cu', output: 'every-architecture.fatbin', depfile: 'every-architecture.d',
    command: [nvcc, nvcc_flags, nvcc_quick_flags, nvcc_arch_flags, '-fatbin', '-MD', '-MF', '@DEPFILE@', '@INPUT@', '-o', '@OUTPUT@'],
  )

  heaviest_arch = 'sm_120' in nvcc_codes ? '-arch=sm_120' : '-arch=sm_80'
  foreach name, job : {
    'registers': [files('light_kernels.cu'), heaviest_arch],
    'grid-registers': [files('light_grid_kernels.cu'), '-arch=sm_90 -DANY_TYPE,@0@,@0@ -DANY_TYPE'.format(heaviest_arch)],
  }
    test(name, python, args: [files('test_registers.py'), nvcc.full_path(), job], env: test_env, suite: 'build', timeout: 700)
  endforeach
  test('nvls-code', python, args: [files('test_nvls_code.py'), nvcc.full_path()], env: test_env, suite: 'build', timeout: 120)

  install_env += {'ISOMEM_NVCC': nvcc.full_path()}
  nvrtc_dep = cc.find_library('nvrtc', dirs: cuda_library_dirs, required: false)
  if nvrtc_dep.found()
    nvrtc_kernel = executable('nvrtc_kernel', 'nvrtc_kernel.c', dependencies: [isomem_dep, cudart_dep, nvrtc_dep])
    install_env += {'ISOMEM_NVRTC_KERNEL': nvrtc_kernel.full_path()}
    install_depends += nvrtc_kernel
    pe_tests += {
      'name': 'kernel-from-nvrtc',
      'suite': 'gpu',
      'program': nvrtc_kernel,
      'args': ['run', '-I' + meson.project_source_root() / 'include', '-I' + meson.project_source_root(), '-I' + meson.current_source_dir()],
    }
  else
    test('kernel-from-nvrtc', skip, args: 'this CUDA Toolkit has no NVRTC', suite: 'gpu')
  endif
endif

test('interface', python, args: files('test_interface.py'), env: test_env, depends: interface_depends, suite: 'build', timeout: 120)
test('install', python, args: files('test_install.py'), env: test_env + install_env, depends: install_depends, suite: 'build', timeout: 300)
test('structure', python, args: files('test_structure.py'), suite: 'build')
test('manual', python, args: files('test_manual.py'), env: test_env, depends: [libisomem, lib_plugins], suite: 'build', timeout: 120)
test('clusters', python, args: [files('test_clusters.py'), old_program], env: test_env, depends: lib_plugins, suite: 'build', timeout: 120)
test('dist', python, args: files('test_dist.py'), env: test_env, suite: 'build', timeout: 600)

foreach major : ['12', '13']
  test(
    'driver-header-cuda' + major, python, args: [files('test_driver_header.py'), major, cpp.cmd_array()],
    env: test_env, suite: 'build', timeout: 120,
  )
endforeach
