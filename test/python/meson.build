# These build the package themselves, as pip does, and install it outside the checkout.
test(
  'python', python, args: files('test_package.py'),
  env: test_env + {'ISOMEM_SHIM': shim_env['LD_LIBRARY_PATH']},
  depends: shim_driver, suite: 'python', timeout: 1800, priority: 10,
)
if have_cuda
  test(
    'python-gpu', find_program('../needs-gpu'), args: [python.full_path(), files('test_package_on_gpu.py')],
    env: test_env + {'ISOMEM_NVCC': nvcc.full_path()}, suite: 'gpu', timeout: 1800, is_parallel: false,
  )
endif
