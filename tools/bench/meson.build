bench_sources = files(
  'allreduce.c',
  'alltoallv.c',
  'cpu.c',
  'cublas.c',
  'fused.c',
  'fused_report.c',
  'gemm.c',
  'host.c',
  'json.c',
  'moe.c',
  'nccl.c',
  'norm.c',
  'options.c',
  'parts.c',
  'pattern.c',
  'plot.c',
  'products.c',
  'report.c',
  'rooted.c',
  'sendrecv.c',
  'support.c',
  'sweep.c',
  'table.c',
  'team.c',
  'whole.c',
)
bench_main = files('main.c')
bench_deps = [dependency('dl'), cc.find_library('m')]
bench_objects = static_library('bench-objects', bench_sources, dependencies: isomem_dep.partial_dependency(includes: true))

bench_gpu_sources = files('no_gpu.c')
if have_cuda
  bench_gpu_sources = [files('gpu.cpp')]
  foreach source : ['kernels.cu', 'moe_nccl.cu']
    bench_gpu_sources += custom_target(
      input: source, output: source + '.o', depfile: source + '.d',
      command: [nvcc, nvcc_flags, nvcc_quick_flags, nvcc_kernel_arch_flags, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
    )
  endforeach
endif
bench_gpu = static_library(
  'bench-gpu', bench_gpu_sources,
  dependencies: [isomem_dep.partial_dependency(includes: true), have_cuda ? cuda_headers_dep : []],
)
