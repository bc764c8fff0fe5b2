lib_sources += files(
  'cells.c', 'channels.c', 'copies.c', 'direct.c', 'enqueue.c', 'inbound.c', 'inbound_kernels.c', 'pairs.c', 'proxy.c',
  'pump.c', 'target.c', 'team.c', 'whole.c', 'worker.c',
)
lib_kernels += {
  'remote': {'source': files('kernels.cu'), 'serves_inbound': true},
  'spanning': {'source': files('collectives.cu'), 'serves_inbound': true},
}
