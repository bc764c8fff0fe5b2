lib_sources += files('blas.c', 'choice.c', 'gemm.c', 'general.c', 'launch.c', 'workspace.c')
lib_kernels += {'gemm': {'source': files('kernels.cu'), 'wgmma': true}}
