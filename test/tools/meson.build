# The examples' and the benchmark's CUDA code also runs on the shim.
on_shim = {}
foreach source : ['examples/allreduce.cu', 'examples/alltoallv.cu', 'examples/clipped_sum.cu', 'examples/moe_layer.cu', 'examples/nvshmem_ring.cu', 'examples/put_signal.cu', 'tools/bench/kernels.cu', 'tools/bench/gpu.cpp']
  on_shim += {fs.stem(source): configure_file(
    input: ['for_shim.py', '../..' / source],
    output: fs.stem(source) + '_on_shim.cpp',
    command: [python, '@INPUT@'],
    capture: true,
  )}
endforeach

foreach name : ['allreduce', 'alltoallv', 'clipped_sum', 'moe_layer', 'nvshmem_ring', 'put_signal']
  program = executable(name + '-on-shim', on_shim[name], dependencies: [isomem_nvshmem_dep, shim_dep], include_directories: ['.', '../../examples'], kwargs: shim_code)
  # With a small scratch, its longest parts go in bulk.
  env = name == 'clipped_sum' ? {'SHMEMX_SCRATCH_SIZE': '4M'} : {}
  pe_tests += {'name': 'example-@0@-on-shim'.format(name), 'suite': 'shim', 'program': program, 'env': env}
endforeach

bench_on_shim = executable(
  'bench-on-shim', bench_main, on_shim['kernels'], on_shim['gpu'],
  link_whole: bench_objects,
  include_directories: ['.', '../../tools/bench'],
  dependencies: [isomem_dep, shim_dep, bench_deps],
  kwargs: shim_code,
)
check_on_shim = executable(
  'check-on-shim', on_shim['gpu'],
  objects: bench_on_shim.extract_objects(on_shim['kernels']),
  link_whole: [check_objects, bench_objects],
  cpp_args: '-DSHIM_TIMES_KERNELS',
  include_directories: ['.', '../../tools/bench'],
  dependencies: [isomem_dep, shim_dep, bench_deps, dependency('threads')],
  kwargs: shim_code,
)
check_faults = shared_module('check_faults', 'check_faults.c', dependencies: [isomem_dep, dependency('dl')])
stalled_job = executable('stalled-job', 'stalled_job.cpp', dependencies: [isomem_dep, shim_dep], kwargs: shim_code)
# It takes isomem from the program. A libnccl.so.2 that brings isomem along counts as isomem's own.
mock_nccl = shared_library(
  'nccl', 'mock_nccl.c',
  dependencies: isomem_dep.partial_dependency(includes: true), override_options: 'b_lundef=false', soversion: '2',
)
mock_cublas = shared_library('cublas', 'mock_cublas.c', dependencies: isomem_dep, soversion: '13')
faulty_calls = shared_module('faulty_calls', 'faulty_calls.c', 'faulty_fusions.c', dependencies: isomem_dep)

foreach name, needs : {
  'bench': [[isomem_bench, faulty_calls], {'ISOMEM_FAULTY_CALLS': faulty_calls.full_path()}],
  'bench_figures': [[], {}],
  'bench_on_shim': [
    [bench_on_shim, mock_nccl, mock_cublas, faulty_calls],
    {
      'ISOMEM_BENCH_ON_SHIM': bench_on_shim.full_path(),
      'ISOMEM_FAULTY_CALLS': faulty_calls.full_path(),
      'LD_LIBRARY_PATH': shim_env['LD_LIBRARY_PATH'] + ':' + meson.current_build_dir(),
    },
  ],
  'bench_peers': [[], {}],
  'cc': [[libisomem], {}],
  'check': [[], {}],
  'info': [[isomem_info, shim_driver, stalled_job], shim_env],
  'info_check': [
    [isomem_info, isomem_info_check, check_on_shim, check_faults, faulty_calls, mock_nccl, libnccl],
    {'ISOMEM_HAS_UCX': have_ucx.to_string()},
  ],
  'run': [[libnccl], {}],
}
  test(
    'command-' + name, python,
    args: files('test_@0@.py'.format(name)),
    env: test_env + needs[1],
    depends: [lib_plugins, needs[0]],
    suite: 'tools',
    timeout: name == 'info_check' ? 400 : 180,
  )
endforeach

if have_cuda
  pe_tests += {
    'name': 'command-bench',
    'suite': 'gpu',
    'program': isomem_bench,
    'pes': [4],
    'args': ['allreduce', '--device=gpu', '-d', 'bfloat16,int64', '--buffers=all', '--odd', '-f', '16', '-n', '2'],
  }
endif
