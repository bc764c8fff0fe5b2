lib_sources += files(
  'alltoallv.c', 'calls.c', 'request.c',
  'gpu/allreduce.c', 'gpu/exchange.c', 'gpu/group.c', 'gpu/moves.c', 'gpu/vote.c', 'gpu/plan.c', 'gpu/rooted.c',
  'gpu/own.c', 'gpu/standard.c',
  'host/allgather.c', 'host/alltoall.c', 'host/alltoallv.c', 'host/alltoallv_counts.c', 'host/arithmetic.c',
  'host/barrier.c', 'host/batch.c', 'host/crossing.c',
  'host/float_formats.c', 'host/moves.c', 'host/reduce.c', 'host/reduce_scatter.c', 'host/reducer.c', 'host/reductions.c',
  'host/remote_moves.c', 'host/two_levels.c', 'host/whole.c',
)
foreach name : ['allreduce', 'exchange', 'group', 'moves', 'rooted', 'standard']
  lib_kernels += {name: {'source': files('gpu' / name + '.cu')}}
endforeach
