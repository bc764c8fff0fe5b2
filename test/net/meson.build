if not have_ucx
  test('net-tests', skip, args: 'built without UCX', suite: 'net')
  subdir_done()
endif

machines = find_program('machines.py')
links = executable('links', 'links.c', include_directories: ['../host', lib_includes], kwargs: host_test)
any_network = [
  'connect-on-first-use', 'bytes-that-cross', 'one-machine-needs-no-ucx', 'no-such-device', 'bad-arguments', 'killed-pe',
]
quick_failures = [
  'mismatches', 'handler-goes-on', 'destroyed-under-a-call', 'lost-pe-ends-job', 'killed-at-any-moment',
  'others-outlive-a-pe', 'global-exit', 'all-skip-finalize',
]
through_mpirun = [isomem_run.full_path(), '-H', '{hosts}']

# The arguments of machines.py. mpirun fills one host after another; the other programs fork their own PEs.
on_namespaces = {
  'standard-2-machines': ['001', through_mpirun, standard],
  'standard-3-machines': ['01122', through_mpirun, standard],
  'old-program-2-machines': ['011', through_mpirun, old_program],
  'failures-2-machines': ['0100', self_launching['failures']],
  'failures-3-machines': ['0120', self_launching['failures'], quick_failures],
  'exchange-failures-2-machines': ['101', self_launching['exchange_failures']],
  'lifecycle-3-machines': ['01211', self_launching['lifecycle'], 'init-with-other-pes', 'nothing-accumulates', 'sixteen-pes'],
  'alone-3-machines': ['01210', self_launching['alone']],
  'alone-failures-2-machines': ['0101', self_launching['alone_failures']],
  'links': ['00112', links, any_network, 'short-break', 'wrong-secret'],
  'partition': ['00112', links, 'partition'],
  'delay': ['--delay', '10', '00112', links, 'delay'],
}
foreach name, arguments : on_namespaces
  test(name, machines, args: arguments, env: test_env, depends: lib_plugins, suite: 'net', timeout: 300)
endforeach

# These need no namespaces, and the sanitizers run them too.
loopback = {'UCX_NET_DEVICES': 'lo', 'UCX_TLS': 'tcp'}
pe_tests += {
  'name': 'standard-pretend-machines', 'suite': 'host', 'program': standard, 'pes': [4], 'timeout': 300,
  'env': loopback + {'SHMEMX_TEST_MACHINES': '0110', 'UCX_RNDV_THRESH': '8K'}, # as with RDMA, most data is fetched
}
test(
  'links-pretend-machines', links, args: any_network,
  env: test_env + loopback + {'SHMEMX_TEST_MACHINES': '00112'}, depends: lib_plugins, suite: 'host', timeout: 180,
)
test(
  'missing-plug-in', python, args: [files('test_missing_plugin.py'), libisomem, old_program],
  env: test_env + loopback, depends: [lib_plugins, isomem_info], suite: 'net',
)
test(
  'net-internals',
  executable(
    'net-internals', 'internals.c',
    include_directories: '../host', link_with: host_check, dependencies: isomem_internal_dep,
  ),
  args: [meson.current_source_dir() / 'switches.xml', ucx_plugin], env: test_env + {'UCX_LOG_LEVEL': 'fatal'}, suite: 'host',
)
ucx_with_cuda = shared_module('ucx-with-cuda', 'ucx_with_cuda.c', dependencies: [ucx_dep.partial_dependency(compile_args: true), dependency('dl')])
