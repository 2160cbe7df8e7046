/* One tensor over many devices, and over many processes. docs/sharding.md has examples.
 *
 * A mesh is a device that stands for a list of them. kiln_device_get() gives one for their names
 * with commas between, as in "cuda:0,cuda:1". A tensor on a mesh is replicated, or cut along one
 * axis. The operations work on it as on any other, and move a tensor that is on one device to where
 * it is needed. Kernels, shaders and DLPack need a tensor on one device: see kiln_to() and
 * kiln_shard_at(). */
#ifndef KILN_SHARDING_H
#define KILN_SHARDING_H

#include <kiln/tensor.h>

KILN_BEGIN_DECLARATIONS

#define KILN_MAX_SHARDS 256

/* The members of a mesh; an ordinary device is its own only member. One of another process is NULL.
 */
KILN_API int kiln_mesh_size(const kiln_device *mesh);
KILN_API kiln_device *kiln_mesh_member(kiln_device *mesh, int position);

/* Cuts along `axis` into even shards, of which the first may have one more element and the last
 * none. A tensor that is on a mesh already is moved to the new arrangement. */
KILN_API kiln_tensor *kiln_shard(kiln_tensor *x, kiln_device *mesh, int axis);
KILN_API kiln_tensor *kiln_replicate(kiln_tensor *x, kiln_device *mesh);

/* The axis along which it is cut, or -1. */
KILN_API int kiln_shard_axis(const kiln_tensor *x);
/* What one member holds, as an ordinary tensor. KILN_E_INDEX if it is in another process. */
KILN_API kiln_tensor *kiln_shard_at(kiln_tensor *x, int position);

/* Where kiln_shard() starts the shard at `position` of `count`, along an axis of `size`. At `count`
 * it gives the size. */
KILN_API int64_t kiln_shard_start(int64_t size, int count, int position);
/* The tensor of this shape whose shards are these, as kiln_shard() would cut it. There is an entry
 * for each member, and those of other processes are ignored. */
KILN_API kiln_tensor *kiln_from_shards(kiln_device *mesh, kiln_shape shape, int axis,
                                       kiln_tensor *const *shards);

/* Joins the processes that mpiexec started, or is alone without it. Each computes on `device`, a
 * name such as "cpu" or "cuda", or NULL for the default; without an index, the ranks of a machine
 * take its GPUs in turn. Every rank must then do the same operations on sharded tensors, in the
 * same order and from one thread at a time. Calling it again changes nothing. */
KILN_API kiln_status kiln_distributed_init(const char *device);
/* 0 and 1 before that. */
KILN_API int kiln_distributed_rank(void);
KILN_API int kiln_distributed_size(void);
/* The mesh of all ranks, "rank:0,rank:1,...". NULL before kiln_distributed_init(). */
KILN_API kiln_device *kiln_distributed_mesh(void);
/* What carries the tensors: "mpi" or "nccl", or "" before kiln_distributed_init(). */
KILN_API const char *kiln_distributed_backend(void);
/* Waits until every rank has come here. */
KILN_API kiln_status kiln_distributed_barrier(void);

KILN_END_DECLARATIONS

#endif
