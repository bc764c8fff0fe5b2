lib_sources += files(
  'deferred.c', 'link.c', 'liveness.c', 'one_sided.c', 'probe.c', 'progress.c', 'requests.c', 'send_receive.c',
  'sockets.c', 'spares.c', 'start.c',
)

ucx_dep = dependency('ucx', version: '>=1.12', required: get_option('ucx'), include_type: 'system')
have_ucx = ucx_dep.found()
if have_ucx
  ucx_plugin = shared_module(
    'isomem-ucx', 'ucx_plugin.c',
    name_prefix: '',
    dependencies: ucx_dep,
    gnu_symbol_visibility: 'hidden',
    install: true,
    install_dir: plugin_dir,
  )
  lib_plugins += ucx_plugin
endif
