# Configure with -Dtests=true. `tools/check --help` lists the suites. A test that exits with 77 is skipped.
#
# A folder declares "run this program on N PEs" like this; only the first three keys are required:
#
#   pe_tests += {
#     'name': 'ring',                   # the tests are named ring-1pe, ring-4pe
#     'suite': 'host',                  # those in 'gpu' run one at a time, and are skipped where there is no GPU
#     'program': executable('ring', 'ring.c', dependencies: isomem_dep),
#     'pes': [1, 4],                    # default [2]
#     'args': ['--rounds', '3'],
#     'env': {'SHMEMX_TIMEOUT': '2'},
#     'timeout': 60,                    # seconds
#     'priority': 1,                    # starts a long job early, so that it does not run alone at the end
#     'depends': [a_library],
#     'sanitize': false,                # for a slow job whose code other jobs reach too
#   }
#
# A script that starts jobs itself, for instance to check an error message, is a plain test() with `env: test_env` and
# `depends: lib_plugins`. It finds the launcher in $ISOMEM_RUN. tools/nvcc/meson.build tells how to build a .cu test.
pe_tests = []
python = find_program('python3')
skip = find_program('skip')

test_env = {
  'ISOMEM_RUN': isomem_run.full_path(),
  'ISOMEM_SOURCE': meson.project_source_root(),
  'ISOMEM_BUILD': meson.project_build_root(),
  'SHMEMX_TUNING_FILE': 'none',
  'PYTHONDONTWRITEBYTECODE': '1',
  'PYTHONPATH': meson.current_source_dir(),
  # Test jobs stay on one machine, and probing for networks is most of Open MPI's start-up time.
  'OMPI_MCA_pml': 'ob1',
  'OMPI_MCA_btl': 'self,vader',
  'OMPI_MCA_plm': 'isolated',
  'OMPI_MCA_odls_base_sigkill_timeout': '0',
  'HWLOC_COMPONENTS': '-opencl,-gl',
  # GCC 12's leak check can crash on the thread-local storage of a library that was loaded late, as UCX is.
  'ASAN_OPTIONS': 'malloc_context_size=2:intercept_tls_get_addr=0',
  'LSAN_OPTIONS': 'print_suppressions=0:suppressions="@0@"'.format(meson.current_source_dir() / 'leaks.supp'),
  'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1',
}

subdir('host')
subdir('net')
subdir('fuzz')
subdir('shim')
subdir('device')
subdir('tune')
subdir('nvshmem')
subdir('nccl')
subdir('build')
subdir('python')
subdir('tools')

if not have_cuda
  test('gpu-tests', skip, args: 'built without nvcc', suite: 'gpu')
endif

foreach entry : pe_tests + example_tests
  on_gpu = entry['suite'] == 'gpu'
  pe_counts = entry.get('pes', [2])
  # Sanitizers multiply the time, so they get one job of each program: its largest of up to 4 PEs, if it has one.
  sanitized = []
  foreach pes : [1, 2, 3, 4]
    sanitized = pes in pe_counts and entry.get('sanitize', true) ? [pes] : sanitized
  endforeach
  if get_option('b_sanitize') != 'none'
    pe_counts = sanitized
  endif
  foreach pes : pe_counts
    test(
      '@0@-@1@pe'.format(entry['name'], pes),
      on_gpu ? find_program('needs-gpu') : isomem_run,
      args: (on_gpu ? [isomem_run.full_path()] : []) + ['-np', pes.to_string(), entry['program'], entry.get('args', [])],
      env: test_env + entry.get('env', {}),
      depends: lib_plugins + entry.get('depends', []),
      # tools/check does not run the shim's jobs twice.
      suite: entry['suite'] == 'shim' and pes in sanitized ? ['shim', 'also-sanitized'] : entry['suite'],
      timeout: entry.get('timeout', 60),
      priority: entry.get('priority', 0),
      is_parallel: not on_gpu,
    )
  endforeach
endforeach
