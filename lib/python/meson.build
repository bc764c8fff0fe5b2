# The Python package, which pyproject.toml builds with -Dpython=true. It holds a copy of the library, the plug-ins and
# the headers; what belongs in it has the tag python-runtime. With only -Dtests=true it is compiled, for the linters.
packaging = get_option('python')
python_install = import('python').find_installation(pure: false, required: packaging)
if not python_install.found() or python_install.language_version().version_compare('<3.11')
  assert(not packaging, 'the Python package needs Python 3.11 or later')
  subdir_done()
endif
python_dep = python_install.dependency(required: packaging)
if not python_dep.found()
  subdir_done()
endif

package_dir = python_install.get_install_dir() / 'isomem'
in_package = {'install_tag': 'python-runtime'}

# Not extension_module(), which knows the stable ABI only from Meson 1.3 on.
shared_module(
  '_core',
  files(
    'extension/arguments.c', 'extension/arrays.c', 'extension/autograd.c', 'extension/call.c',
    'extension/collectives.c', 'extension/descriptor.c', 'extension/export.c', 'extension/fixed.c', 'extension/fused.c',
    'extension/memory.c', 'extension/messages.c', 'extension/module.c', 'extension/moe.c', 'extension/runtime.c',
    'extension/teams.c', 'extension/tune.c', 'extension/turns.c',
  ),
  name_prefix: '',
  name_suffix: 'abi3.so',
  c_args: '-DPy_LIMITED_API=0x030b0000',
  build_rpath: '$ORIGIN/lib', # older versions of meson-python keep this one
  install_rpath: '$ORIGIN/lib',
  include_directories: lib_includes,
  dependencies: [isomem_dep, python_dep.partial_dependency(compile_args: true, includes: true).as_system()],
  gnu_symbol_visibility: 'hidden',
  install: packaging,
  install_dir: package_dir,
  kwargs: in_package,
)
if not packaging
  subdir_done()
endif

python_install.install_sources('_isomem_torch_hook.py')
install_subdir(
  'isomem', install_dir: python_install.get_install_dir(),
  exclude_directories: ['__pycache__', 'torch/__pycache__', 'triton/__pycache__'], kwargs: in_package,
)
install_subdir('../../include', install_dir: package_dir, exclude_files: 'meson.build', kwargs: in_package)
install_subdir('../../device', install_dir: package_dir / 'include', kwargs: in_package)

# A wheel cannot hold symbolic links. So the library has the name that programs load, and the name that the linker
# looks for is a script.
copies = [[libisomem, 'libisomem.so.' + soversion, 'lib'], [libnccl, 'libnccl.so.2', 'lib/isomem/nccl']]
foreach plugin : lib_plugins
  copies += [[plugin, fs.name(plugin.full_path()), 'lib/isomem']]
endforeach
foreach copy : copies
  custom_target(
    'packaged-' + copy[1], input: copy[0], output: copy[1], command: ['cp', '@INPUT@', '@OUTPUT@'],
    install: true, install_dir: package_dir / copy[2], kwargs: in_package,
  )
endforeach
configure_file(
  input: 'libisomem.ld.in', output: 'libisomem.so', configuration: {'SOVERSION': soversion},
  install_dir: package_dir / 'lib', kwargs: in_package,
)
