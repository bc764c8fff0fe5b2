# One program, built twice: for the shim, and by nvcc for a GPU. docs/testing.md describes its cases.
device_case_sources = files(
  'in_kernel_cases.cpp', 'in_kernel_values.cpp', 'protocol_cases.cpp',
  'main.cpp', 'session.cpp', 'reference.cpp', 'runner.cpp',
  'allreduce_values.cpp', 'allreduce_shapes.cpp', 'allreduce_sequences.cpp', 'transfer_cases.cpp', 'ordering_cases.cpp',
  'exchanger.cpp', 'exchange_shapes.cpp', 'exchange_sequences.cpp', 'exchange_failures.cpp',
  'moe_layer.cpp', 'moe_cases.cpp', 'moe_failures.cpp',
  'routed_batch.cpp', 'routed_cases.cpp', 'routed_failures.cpp',
  'environment_cases.cpp', 'stress.cpp', 'stress_calls.cpp', 'stress_data.cpp', 'stress_plan.cpp',
  'api_script.cpp', 'api_streams.cpp', 'api_array_cases.cpp', 'api_word_cases.cpp',
  'argument_cases.cpp', 'failure_cases.cpp', 'heap_cases.cpp', 'machine_cases.cpp', 'team_cases.cpp',
  'gemm_cases.cpp', 'sharded_gemm_cases.cpp', 'product.cpp', 'norm_cases.cpp', 'normed_rows.cpp', 'tuning_cases.cpp',
  'traffic.cpp', 'message_cases.cpp', 'message_failures.cpp', 'rooted_cases.cpp', 'alone_cases.cpp',
  'shareable_cases.cpp',
  'fabric_cases.cpp', 'nvls_cases.cpp',
)
device_kernel_names = ['stripes', 'in_kernel', 'own_collective', 'patterns', 'transfers', 'ordering', 'bad_calls', 'api_arrays', 'api_words']

device_shim_sources = []
collective_shim_sources = []
foreach name : device_kernel_names
  source = configure_file(
    input: shim_kernel_template,
    output: 'kernels_@0@.cpp'.format(name),
    configuration: {'SOURCE': 'test/device/@0@.cu'.format(name)},
  )
  if name in ['in_kernel', 'ordering', 'api_arrays']
    collective_shim_sources += source
  else
    device_shim_sources += source
  endif
endforeach
# Sanitizers are for the library and the kernels. They still see the cases' allocations and calls of the C library.
device_shim_cases = static_library(
  'shim-cases', device_case_sources + files('driver_cases.cpp', 'link_cases.cpp', 'link_meter.cpp', 'placement_cases.cpp'),
  cpp_args: ['-DISOMEM_TEST_ON_SHIM', '-fno-sanitize=all', '-g0'],
  dependencies: [isomem_dep.partial_dependency(includes: true), shim_dep.partial_dependency(compile_args: true, includes: true)],
  kwargs: shim_code + {'override_options': ['optimization=g'] + as_one_file},
)
device_shim_program = shim_code + {
  'link_whole': device_shim_cases,
  'dependencies': [isomem_dep, shim_dep, dependency('threads'), dependency('dl')],
}
device_test_shim = executable('device-test-shim', device_shim_sources, collective_shim_sources, kwargs: device_shim_program)
# As for sm_80 with -rdc, which has every other form that device/base/register_budget.h selects.
device_test_shim_rdc = executable(
  'device-test-shim-rdc', collective_shim_sources,
  objects: device_test_shim.extract_objects(device_shim_sources),
  cpp_args: ['-D__CUDA_ARCH__=800', '-D__CUDACC_RDC__'],
  build_by_default: false,
  kwargs: device_shim_program,
)

# Small, so that jobs start quickly and messages outgrow the scratch.
device_shim_env = {'SHMEMX_CUBLASLT': 'none', 'SHMEMX_SCRATCH_SIZE': '4M', 'SHMEMX_TEAM_SCRATCH_SIZE': '4M', 'SHMEMX_GPU_HEAP_SIZE': '256M'}
# The shim's GPUs are on no bus, and scanning the real one is half of a job's start-up.
device_shim_env += {'HWLOC_COMPONENTS': '-opencl,-gl,-pci,-linuxio'}
device_core = [
  'allreduce/odd_counts', 'allreduce/kinds_of_buffer', 'allreduce/large_small_large',
  'allreduce/data_equal_to_the_sentinel', 'primitives/data_before_its_signal', 'primitives/barriers',
]
device_provider = device_core + [
  'mixed/large_small_large',
  'allreduce/teams', 'primitives/from_the_host',
  'heap/allocations', 'heap/too_large', 'heap/team_allocations', 'heap/rounds_leak_nothing',
  'messages/large_small_large', 'rooted/broadcast_sizes', 'alone/overlapping',
]
device_exchanges = ['allgather', 'reduce_scatter', 'alltoallv', 'mixed']
device_exchange_core = [
  'allgather/odd_sizes', 'reduce_scatter/odd_sizes', 'alltoallv/loads', 'mixed/large_small_large',
]
device_smoke = ['allreduce/blocks_and_threads', 'primitives/who_and_where', 'primitives/from_the_host']
device_no_atomics = 'arguments/signal_add_without_atomics'
mock_cublaslt = shared_module('mock_cublaslt', 'mock_cublaslt.c')
device_placement = ['MOCK_CUBLASLT=' + mock_cublaslt.full_path(), 'placement']
device_limit = 'environment/limit_on_blocks'

# name, PEs, cases, the simulated machine
foreach job : [
  ['all', [8, 3, 2, 1], ['allreduce', 'primitives'], {}],
  ['core', [7, 6, 5, 4], device_core, {'SMS': '2'}],
  ['many', [9], device_core + ['allreduce/types_and_operations', 'allreduce/teams'], {'SMS': '2'}],
  ['in-kernel', [8, 3, 2, 1], ['in_kernel'], {}],
  ['protocol', [9, 3, 1], ['protocol'], {'PROGRAM_PTX': '90/80'}],
  ['exchanges', [3, 2, 1], device_exchanges, {}],
  ['exchanges-wide', [8], device_exchange_core + [
    'allgather/every_bit_pattern_is_data', 'reduce_scatter/types_and_operations', 'alltoallv/teams', 'alltoallv/bad_numbers',
  ], {}],
  ['exchanges-core', [9, 7, 6, 5, 4], device_exchange_core, {'SMS': '2'}],
  ['crowded', [3], device_exchange_core + [
    'allreduce/odd_counts', 'mixed/chained', 'moe/loads', 'gemm/many_tiles_for_each_block', 'gemm/graphs',
    'gemm/mismatched_shapes', 'sharded_gemm/graphs', 'norm/graphs', 'messages/odd_sizes', 'messages/graph_replays',
    'rooted/late_receivers', 'rooted/groups',
  ], {'GPUS': '1', 'SMS': '16', 'FREE_SMS': '16/1/2'}],
  ['gemm', [3, 1], ['gemm'], {'SMS': '3'}],
  ['gemm-core', [9, 8, 2], ['gemm/many_tiles_for_each_block'], {'SMS': '2', 'ATOMICS': '0'}],
  ['sharded-gemm', [3, 2, 1], ['sharded_gemm'], {'SMS': '3'}],
  ['sharded-gemm-core', [9, 8, 4], ['sharded_gemm/random_shapes'], {'SMS': '2', 'ATOMICS': '0'}],
  ['norm', [3, 2, 1], ['norm'], {'SMS': '3'}],
  ['norm-core', [9, 8, 4], ['norm/random_shapes'], {'SMS': '2', 'ATOMICS': '0'}],
  ['percentage', [2], ['CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=50', 'allreduce/graph_replays', 'norm/graphs', 'sharded_gemm/graphs'], {'GPUS': '1', 'SMS': '8'}],
  ['messages', [8, 3, 2, 1], ['messages', 'message_failures'], {}],
  ['messages-core', [9, 5], ['messages/odd_sizes', 'messages/all_with_all'], {'SMS': '2', 'ATOMICS': '0'}],
  ['messages-many', [64], ['messages/every_bit_pattern_is_data'], {'GPUS': '64', 'SMS': '1'}],
  ['message-streams', [3], ['message_streams'], {'SMS': '132'}],
  ['message-counters', [2], ['message_counters'], {}],
  ['rooted', [8, 3, 2, 1], ['rooted'], {}],
  ['rooted-core', [9, 5], ['rooted/broadcast_sizes', 'rooted/reduce_sizes', 'rooted/groups'], {'SMS': '2', 'ATOMICS': '0'}],
  ['alone', [4, 2, 1], ['alone'], {'SMS': '8'}],
  ['shareable', [3], ['shareable'], {'SMS': '4'}],
  ['moe', [8, 4, 3, 1], ['moe'], {}],
  ['moe-core', [9, 7, 6, 5, 2], ['moe/loads', 'moe/empty_pes'], {'SMS': '2', 'ATOMICS': '0'}],
  ['moe-failures', [3, 2], ['moe_failures'], {}],
  ['routed', [3, 1], ['routed', 'routed_failures'], {}],
  ['routed-core', [9, 8, 4, 2], ['routed/empty_pes', 'routed/experts_move'], {'SMS': '2', 'ATOMICS': '0'}],
  ['routed-crowded', [3], ['routed/batches_in_flight'], {'GPUS': '1', 'SMS': '16', 'FREE_SMS': '16/1/2'}],
  ['api', [8, 7, 6, 5, 4, 3, 2, 1], ['SHMEMX_MAX_SMS=2', 'api'], {'SMS': '8'}],
  ['api-types', [5, 2, 1], ['api_types'], {}],
  ['api-errors', [3], ['api_errors'], {'ATOMICS': '0'}],
  ['teams', [3], ['SHMEMX_MAX_SMS=8', 'teams'], {'SMS': '16'}],
  ['scratch', [3], ['scratch'], {}],
  ['stress', [4], ['stress'], {}],
  ['environment', [2], ['environment', 'STRESS_CALLS=40', 'stress'], {'SMS': '16/64'}],
  ['sixteen-sms', [2], ['environment/pes_agree_on_the_grid'], {'SMS': '16'}],
  ['limit-own-h100', [2], ['EXPECTED_BLOCKS=32', device_limit], {'SMS': '132'}],
  ['limit-shared-h100', [4], ['EXPECTED_BLOCKS=24', device_limit], {'GPUS': '1', 'SMS': '132'}],
  ['limit-shared-h100', [8], ['EXPECTED_BLOCKS=10', device_limit], {'GPUS': '1', 'SMS': '132'}],
  ['limit-percentage', [8], ['CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=12.5', 'EXPECTED_BLOCKS=16', device_limit], {'GPUS': '1', 'SMS': '16'}],
  ['numbers', [2], ['numbers'], {}],
  ['counters', [3], ['counters'], {}],
  ['ipc', [3], ['SHMEMX_GPU_HEAP=ipc', device_provider], {}],
  ['host', [3], ['SHMEMX_GPU_HEAP=host', 'SHMEMX_GPU_HEAP_SIZE=80M', device_provider], {}],
  ['heap', [3], ['heap', 'huge', 'loading', 'settings', 'nvls'], {}],
  ['nvls', [3], ['nvls'], {'MULTICAST': '1'}],
  ['nvls-chosen', [5], ['nvls/chosen_where_it_wins', 'tuning/nvls_stays'], {'SMS': '2', 'MULTICAST': '1'}],
  ['own-gpus', [2], [device_placement, 'heap/rdma_capable'], {'MPS': '0', 'RDMA': '1/0'}],
  ['shared-gpu', [2], device_placement, {'MPS': '0', 'GPUS': '1', 'SMS': '8'}],
  ['hidden-gpus', [2], ['placement/hidden_gpus'], {'VISIBLE': '0/1', 'PEER_ACCESS': 'visible-only'}],
  ['arguments', [2], ['arguments'], {'ATOMICS': '0'}],
  ['failures', [4], ['failures'], {'SMS': '8'}],
  ['tuning', [4], ['tuning'], {'SMS': '2'}],
  ['driver', [2], ['driver'], {}],
  ['built-for-sm80', [2], ['driver/code_for_an_older_gpu'], {'PTX': '90/80'}],
  ['one-gpu', [3], device_smoke, {'GPUS': '1', 'SMS': '6'}],
  ['own-gpu-only', [3], device_smoke, {'VISIBLE': '0/1/2', 'MPS': '0'}],
  ['reordered-gpus', [3], device_smoke, {'VISIBLE': '0,1,2/2,1,0/1,2,0', 'MPS': '0'}],
  ['uneven-gpus', [2], device_smoke + ['allreduce/automatic_choice'], {'SMS': '2/8'}],
  ['no-vmm', [2], device_smoke, {'VMM': '1/0'}],
  ['no-atomics', [3], device_core, {'ATOMICS': '0'}],
  ['bridge', [4], [
    device_exchange_core, 'allreduce/kinds_of_buffer', 'allreduce/teams', 'primitives/barriers', 'messages/odd_sizes',
    'rooted/broadcast_sizes', 'norm/graphs', 'gemm/graphs', 'alone/overlapping',
  ], {'ATOMICS': '0', 'SWITCH': '2'}],
  ['bridge-alone', [3], [device_exchange_core, 'allreduce/large_small_large', 'norm/graphs'], {'ATOMICS': '0', 'SWITCH': '1', 'HOST_NUMA': '0'}],
  ['peer-access-denied', [2], ['driver/no_peer_access', device_smoke, device_no_atomics], {'PEER_ACCESS': 'denied'}],
  ['writes-dropped', [2], ['driver/no_peer_access', device_smoke], {'PEER_ACCESS': 'works/drops-writes'}],
]
  machine = {}
  foreach knob, value : job[3]
    machine += {'ISOMEM_SHIM_' + knob: value}
  endforeach
  pe_tests += {
    'name': 'device-' + job[0], 'suite': 'shim', 'program': device_test_shim,
    'pes': job[1], 'args': job[2], 'env': device_shim_env + machine, 'timeout': 400, 'depends': [mock_cublaslt],
    'sanitize': job[0] not in ['bridge', 'bridge-alone', 'counters', 'gemm', 'message-counters', 'messages-many', 'sharded-gemm', 'sharded-gemm-core', 'norm-core', 'numbers', 'scratch'],
  }
endforeach

pe_tests += {
  'name': 'device-sm80-rdc', 'suite': 'shim', 'program': device_test_shim_rdc,
  'pes': [5, 4], 'args': ['in_kernel', 'primitives/barriers', 'api'], 'env': device_shim_env, 'timeout': 400, 'sanitize': false,
}

# name, PEs, cases, the simulated machine
foreach job : [
  ['local', 4, ['LINK_TEAMS=2,4', 'links/short_calls', 'links/long_calls'], {'GPUS': '1', 'SMS': '8'}],
  ['nvlink', 3, ['LINK_TEAMS=2,3', 'links/short_calls', 'links/long_calls', 'links/in_the_switch'], {'MULTICAST': '1'}],
  ['nvlink', 16, ['links/short_calls'], {'SMS': '1'}],
  ['pcie', 8, ['links/short_calls'], {'SMS': '2', 'NVLINK': '1'}],
  ['bridge', 9, ['LINK_TEAMS=3,9', 'links/across_a_host_bridge'], {'SMS': '2', 'NVLINK': '1', 'SWITCH': '2'}],
  ['host', 5, ['SHMEMX_GPU_HEAP=host', 'SHMEMX_GPU_HEAP_SIZE=32M', 'LINK_TEAMS=2,5', 'links/heap_in_host_memory'], {}],
]
  machine = {}
  foreach knob, value : job[3]
    machine += {'ISOMEM_SHIM_' + knob: value}
  endforeach
  pe_tests += {
    'name': 'link-counts-' + job[0], 'suite': 'shim', 'program': device_test_shim,
    'pes': [job[1]], 'args': job[2], 'env': device_shim_env + machine, 'timeout': 200, 'sanitize': false,
  }
endforeach

links_test = executable('links-test', '../shim/links_test.c', dependencies: isomem_internal_dep, link_depends: shim_driver)
test('cost-model', links_test, suite: 'shim')
# name, what links_test.c must find, the machine
foreach job : [
  ['nvswitch', 'nvlink nvlink nvlink heap', {}],
  ['hidden-gpus', 'nvlink nvlink nvlink heap', {'ISOMEM_SHIM_VISIBLE': '0/1/2/3'}],
  ['one-gpu', 'local local local heap', {'ISOMEM_SHIM_GPUS': '1'}],
  ['switch-with-atomics', 'pcie pcie pcie heap', {'ISOMEM_SHIM_NVLINK': '1'}],
  ['bridged-pairs', 'nvlink pcie bridge host', {'ISOMEM_SHIM_NVLINK': '2', 'ISOMEM_SHIM_SWITCH': '2'}],
  ['no-host-memory', 'pcie pcie bridge heap', {'ISOMEM_SHIM_NVLINK': '1', 'ISOMEM_SHIM_SWITCH': '2', 'ISOMEM_SHIM_HOST_NUMA': '1/0'}],
  ['no-nvml', 'pcie pcie pcie heap', {'ISOMEM_SHIM_NVML': '0', 'ISOMEM_SHIM_ATOMICS': '0', 'ISOMEM_SHIM_SWITCH': '1'}],
  ['dropped-writes', 'host host host heap', {'ISOMEM_SHIM_NVLINK': '1', 'ISOMEM_SHIM_SWITCH': '1', 'ISOMEM_SHIM_PEER_ACCESS': 'drops-writes'}],
  ['forced', 'pcie pcie bridge host', {'SHMEMX_LINK': 'bridge', 'ISOMEM_SHIM_GPUS': '1'}],
]
  pe_tests += {
    'name': 'links-' + job[0], 'suite': 'shim', 'program': links_test, 'pes': [4], 'args': job[1].split(),
    'env': device_shim_env + shim_env + job[2], 'sanitize': false,
  }
endforeach

device_remote_core = device_exchange_core + ['allreduce/odd_counts', 'allreduce/teams', 'primitives/data_before_its_signal', 'messages/all_with_all']
# PEs, the pretend machine of each, cases, the simulated GPUs
foreach job : have_ucx ? [
  [3, '001', [
    'machines', 'protocol/across_machines', 'primitives', 'api', 'api_types/atomics', 'moe', 'gemm/known_shapes', 'gemm/empty_dimensions',
    'allreduce/same_bits_on_the_host', 'sharded_gemm/known_shapes', 'sharded_gemm/mismatched_shapes', 'norm/random_shapes',
    'norm/longest_rows', 'norm/mismatches', 'messages', 'message_failures', 'rooted', 'alone',
  ], {}],
  [4, '0121', [
    device_remote_core, 'allreduce/types_and_operations', 'allreduce/graph_replays', 'allreduce/one_team_in_two_streams',
    'alltoallv/bad_numbers', 'moe_failures', 'failures/mismatched_counts',
  ], {}],
  [4, '0110', ['routed', 'routed_failures'], {}],
  [3, '012', ['moe/loads', 'moe/empty_pes', 'routed/loads', 'routed/empty_pes'], {'GPUS': '1', 'SMS': '16', 'FREE_SMS': '16/1/2'}],
  [2, '01', ['scratch/larger_messages', 'scratch/skewed_alltoallv'], {'GPUS': '1', 'SMS': '16', 'FREE_SMS': '16/1'}],
  [5, '10001', ['SHMEMX_GPU_HEAP=ipc', device_remote_core, 'api_types/arrays_on_streams', 'scratch/allgather'], {'ATOMICS': '0'}],
  [6, '001002', ['SHMEMX_GPU_HEAP=host', 'SHMEMX_GPU_HEAP_SIZE=80M', 'STRESS_CALLS=100', 'stress', 'machines'], {'SMS': '2'}],
] : []
  machines = {'SHMEMX_TEST_MACHINES': job[1], 'UCX_NET_DEVICES': 'lo'}
  foreach knob, value : job[3]
    machines += {'ISOMEM_SHIM_' + knob: value}
  endforeach
  pe_tests += {
    'name': 'device-machines', 'suite': 'shim', 'program': device_test_shim,
    'pes': [job[0]], 'args': job[2], 'env': device_shim_env + machines,
    'timeout': 400, 'sanitize': job[0] == 3, 'priority': 1,
  }
endforeach

# Machines in one NVLink domain, and those that only seem so. Name, machines, cases, the simulated GPUs.
foreach job : have_ucx ? [
  ['works', '010', [
    'fabric', 'SHMEMX_FABRIC=1', 'mixed/large_small_large', 'primitives/who_and_where', 'primitives/from_the_host',
    'primitives/team_barriers', 'messages/all_with_all', 'moe/empty_pes', 'in_kernel/mismatch', 'alone/split',
  ], {'CLIQUE': '1', 'SMS': '2'}],
  ['absent', '01', ['EXPECTED_WARNING=GPU is in no NVLink domain', 'fabric/not_offered'], {'CLIQUE': '-1'}],
  ['of-each-machine', '01', ['EXPECTED_WARNING=GPU is in no NVLink domain', 'fabric/not_offered'], {'CLIQUE': '0'}],
  ['two-cliques', '01', ['EXPECTED_WARNING=different NVLink domains', 'fabric/not_offered'], {'CLIQUE': '1/2'}],
  ['no-imex', '01', ['EXPECTED_WARNING=CUDA_ERROR_NOT_PERMITTED', 'fabric/not_offered'], {'CLIQUE': '1', 'IMEX': '1/0'}],
  ['drops-writes', '01', ['EXPECTED_WARNING=do not arrive', 'fabric/not_offered'], {'CLIQUE': '1', 'PEER_ACCESS': 'drops-writes'}],
] : []
  machines = {'SHMEMX_TEST_MACHINES': job[1], 'UCX_NET_DEVICES': 'lo'}
  foreach knob, value : job[3]
    machines += {'ISOMEM_SHIM_' + knob: value}
  endforeach
  pe_tests += {
    'name': 'device-fabric-' + job[0], 'suite': 'shim', 'program': device_test_shim, 'pes': [job[0] == 'works' ? 3 : 2],
    'args': job[2], 'env': device_shim_env + shim_env + machines, 'timeout': 400, 'sanitize': job[0] in ['works', 'no-imex'],
  }
endforeach

# Eight teams wait at once, and each holds two SMs of the shim: one for its kernel, and one for the next.
if have_ucx
  pe_tests += {
    'name': 'device-machines-absent', 'suite': 'shim', 'program': device_test_shim,
    'pes': [4], 'args': ['failures/a_pe_stays_away'], 'timeout': 400, 'sanitize': false,
    'env': device_shim_env + {'SHMEMX_TEST_MACHINES': '0121', 'UCX_NET_DEVICES': 'lo', 'ISOMEM_SHIM_SMS': '32'},
  }
  pe_tests += {
    'name': 'device-machines-direct', 'suite': 'shim', 'program': device_test_shim, 'depends': [ucx_with_cuda],
    'args': ['machines/ucx_reaches_the_gpu_only_once_every_probe_has_worked', 'machines/a_kernel_times_out_while_ucx_is_held_up'],
    'pes': [2], 'timeout': 200, 'sanitize': false,
    'env': device_shim_env + {'SHMEMX_TEST_MACHINES': '01', 'UCX_NET_DEVICES': 'lo', 'LD_PRELOAD': ucx_with_cuda.full_path()},
  }
endif

# The case, and what the job must say as it ends.
foreach name, message : {
  'device_call_before_attaching': 'no GPU is attached',
  'default_handler': 'mismatch.*(int32.*float32|float32.*int32)',
  'exit_from_a_kernel': 'Exit code: +23',
  'host_atomic_on_gpu_memory': 'shmem_int_atomic_add.*GPU',
  'late_code_of_another_abi': 'headers of ABI version [0-9]+, and the library has version [0-9]+',
  'peer_dies': '(PE|rank) 1 ',
}
  test(
    'device-fatal-' + name.replace('_', '-'), find_program('expect-failure'),
    args: [message, isomem_run.full_path(), '-np', '2', device_test_shim, 'fatal/' + name],
    env: test_env + device_shim_env, depends: lib_plugins, suite: 'shim', timeout: 60,
  )
endforeach

test(
  'device-container', find_program('in-container'),
  args: [confined, isomem_run.full_path(), '-np', '2', device_test_shim, 'container'],
  env: test_env + device_shim_env, depends: lib_plugins, suite: 'tools', timeout: 60,
)

if have_ucx
  test(
    'device-two-containers', find_program('expect-output'),
    args: [
      'PEs 0 and 1 are on one computer but in different', files('../net/machines.py'), '01', through_mpirun, device_test_shim,
      'heap/too_large',
    ],
    env: test_env + device_shim_env, depends: lib_plugins, suite: 'net', timeout: 120,
  )
endif

if have_cuda
  device_gpu_objects = []
  foreach name : device_kernel_names
    device_gpu_objects += nvcc_object.process(name + '.cu')
  endforeach
  device_test = executable(
    'device-test', device_case_sources + device_gpu_objects,
    dependencies: [isomem_dep, cudart_dep, dependency('dl')],
    build_rpath: '$ORIGIN', # it can be carried to another machine in a folder with the library
    override_options: [get_option('gpu_optimize') ? 'optimization=1' : 'optimization=g'] + as_one_file,
    kwargs: cuda_program,
  )
  test(
    'device-gpu', find_program('run-on-gpu'), args: meson.project_build_root(),
    env: test_env, depends: [device_test, lib_plugins], suite: 'gpu', timeout: 2500, verbose: true, is_parallel: false,
  )
  test(
    'device-gpu-percentages', find_program('run-on-gpu'),
    args: ['-s', '-n', '4 8', '-p', 'vmm', meson.project_build_root(), 'gemm/a_late_pe_finds_room_for_a_large_product'],
    env: test_env, depends: [device_test, lib_plugins], suite: 'gpu', timeout: 700, is_parallel: false,
  )
  test(
    'device-gpu-nccl', find_program('run-on-gpu'),
    args: ['-n', '2', '-p', 'vmm', meson.project_build_root(), 'environment/nccl_in_the_other_order'],
    env: test_env, depends: [device_test, lib_plugins], suite: 'gpu', timeout: 400, is_parallel: false,
  )
  if have_ucx
    test(
      'device-gpu-machines', find_program('run-on-gpu'),
      args: ['-n', '3 4', '-p', 'vmm', '-m', '001', '-t', '500', meson.project_build_root()],
      env: test_env, depends: [device_test, lib_plugins], suite: 'gpu', timeout: 1200, is_parallel: false,
    )
  endif
endif

test(
  'choices', python,
  args: [files('../shim/test_choices.py'), executable('choices', '../shim/choices.cpp', dependencies: [isomem_dep, shim_dep], kwargs: shim_code)],
  env: test_env + device_shim_env, depends: lib_plugins, suite: ['shim', 'also-sanitized'], timeout: 300,
)
