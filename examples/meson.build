# Each example checks its own result, and the tests run them all. mismatch.c fails on purpose, in the tutorial's test.
examples = {}
foreach name : ['sum', 'ring', 'sort', 'hash_table']
  examples += {name: ['host', executable(name, name + '.c', dependencies: isomem_dep)]}
endforeach
foreach name : have_cuda ? ['allreduce', 'alltoallv', 'rmsnorm', 'moe_layer', 'mlp', 'own_gemm', 'put_signal', 'jacobi', 'clipped_sum'] : []
  examples += {name: ['gpu', executable(
    name, nvcc_object.process(name + '.cu'), dependencies: [isomem_dep, cudart_dep], kwargs: cuda_program,
  )]}
endforeach
if have_cuda
  examples += {'nvshmem_ring': ['gpu', executable(
    'nvshmem_ring', nvcc_object.process('nvshmem_ring.cu', extra_args: nvshmem_include_flags),
    dependencies: [isomem_dep, cudart_dep], kwargs: cuda_program,
  )]}
endif

example_programs = []
example_tests = []
foreach name, example : examples
  example_programs += example[1]
  example_tests += {'name': 'example-' + name, 'suite': example[0], 'program': example[1], 'pes': [1, 4]}
endforeach
alias_target('all-examples', example_programs)
