# A fake CUDA driver that runs the real kernel source on the CPU; docs/testing.md describes it. Never installed.
#
#   shim_dep              the fake driver and runtime, for a test program
#   shim_kernel_template  makes a C++ file of a .cu file, whose path from the project's root is SOURCE
#   shim_code             the arguments of a target that holds kernels
#   as_one_file           override_options that compile a target's files together; their names must not clash
#   shim_env              lets a program that is not linked with the shim find it

shim_includes = [include_directories('include'), public_includes]
shim_kernel_template = files('kernels.cpp.in')
shim_code = {
  # Quick to build. With sanitizers, -O1 takes 40% longer to compile than -Og, and runs no faster.
  'override_options': [get_option('b_sanitize') == 'none' ? 'optimization=1' : 'optimization=g', 'debug=false'],
  'gnu_symbol_visibility': 'inlineshidden',
  'implicit_include_directories': false,
}
# Reading and instantiating the C++ library's headers takes longer than compiling any file's own code.
as_one_file = ['unity=on', 'unity_size=64']
# Lines are enough for a sanitizer's report, and full debug information is slow to make for these templates.
shim_args = ['-fno-strict-aliasing', '-ffp-contract=off'] + (get_option('debug') ? ['-g1'] : [])

shim_kernel_sources = []
foreach name, kernels : lib_kernels
  shim_kernel_sources += configure_file(
    input: shim_kernel_template,
    output: 'kernels_@0@.cpp'.format(name),
    configuration: {'SOURCE': '@0@'.format(kernels['source'][0])},
  )
endforeach
shim_kernels = static_library(
  'shim-kernels', shim_kernel_sources,
  cpp_args: shim_args,
  include_directories: [shim_includes, lib_includes],
  pic: true,
  kwargs: shim_code,
)

# Sanitizers are for the kernels. They would slow the scheduler most, and need only be told when it switches stacks.
shim_unsanitized_args = []
if get_option('b_sanitize').contains('address')
  shim_unsanitized_args = ['-fno-sanitize=all', '-DSHIM_ASAN']
endif

shim_nvml = shared_library(
  'nvidia-ml', files('knobs.cpp', 'nvml.cpp'),
  cpp_args: shim_unsanitized_args, soversion: '1', kwargs: shim_code,
)

shim_driver = shared_library(
  'cuda',
  files(
    'accesses.cpp', 'allocations.cpp', 'barriers.cpp', 'block.cpp', 'conversions.cpp', 'device_thread.cpp',
    'devices.cpp', 'fiber.cpp', 'graphs.cpp', 'knobs.cpp', 'memory.cpp', 'modules.cpp', 'multicast.cpp', 'runtime.cpp',
    'store_buffer.cpp', 'streams.cpp', 'tasks.cpp', 'tensor_maps.cpp', 'virtual_memory.cpp', 'wgmma.cpp',
    'arrivals.cpp', 'homes.cpp', 'links.cpp',
  ),
  link_whole: shim_kernels,
  # Fibers switch stacks behind the back of a shadow stack.
  cpp_args: shim_args + cpp.get_supported_arguments('-fcf-protection=none') + shim_unsanitized_args,
  # The device thread runs this code until the process ends.
  link_args: ['-Wl,-z,nodelete', '-Wl,-Bsymbolic-functions'],
  link_depends: shim_nvml,
  include_directories: shim_includes,
  dependencies: dependency('threads'),
  soversion: '1',
  kwargs: shim_code + {'override_options': ['optimization=2', 'debug=false'] + as_one_file},
)

shim_dep = declare_dependency(link_with: shim_driver, include_directories: shim_includes, compile_args: shim_args)
shim_env = {'LD_LIBRARY_PATH': meson.current_build_dir()}

test('shim-model', executable('shim-model', 'model_test.cpp', dependencies: shim_dep, kwargs: shim_code), suite: 'shim')
