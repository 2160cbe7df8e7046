/* Sharded tensors, and the ranks of a distributed job. */
#include "extension.h"

static PyObject *local_shards(PyObject *source, kiln_tensor *x) {
    kiln_device *mesh = kiln_tensor_device(x);
    PyObject *list = PyList_New(0);
    for (int i = 0; list && i < kiln_mesh_size(mesh); i++)
        if (kiln_mesh_member(mesh, i))
            kiln_py_append(&list, kiln_py_view_of(source, kiln_py_wrap(kiln_shard_at(x, i))));
    return list;
}

/* The tensors are those of the members in this process. */
static kiln_tensor *from_shards(const kiln_py_value *a) {
    kiln_tensor *shards[KILN_MAX_SHARDS] = {0};
    size_t wanted = 0;
    for (int i = 0; i < kiln_mesh_size(a[1].device); i++)
        if (kiln_mesh_member(a[1].device, i) && wanted++ < a[0].tensors.count)
            shards[i] = a[0].tensors.items[wanted - 1];
    if (wanted == a[0].tensors.count)
        return kiln_from_shards(a[1].device, a[2].shape, a[3].axis, shards);
    kiln_fail(KILN_E_ARGUMENT, "from_shards: expected %zu shards, not %zu", wanted,
              a[0].tensors.count);
    return NULL;
}

static kiln_tensor *load_sharded(const kiln_py_value *a) {
    kiln_checkpoint *checkpoint = kiln_checkpoint_open(a[0].text);
    kiln_tensor *tensor =
        kiln_checkpoint_load_sharded(checkpoint, a[2].device, a[1].text, a[3].axis);
    kiln_checkpoint_close(checkpoint);
    return tensor;
}

static PyObject *describe_world(kiln_device *mesh) {
    if (!mesh) return NULL;
    int rank = kiln_distributed_rank();
    return Py_BuildValue("(isss)", rank, kiln_device_name(mesh),
                         kiln_device_name(kiln_mesh_member(mesh, rank)),
                         kiln_distributed_backend());
}

KILN_PY_BIND_TENSOR(shard, "tDx", kiln_shard(a[0].tensor, a[1].device, a[2].axis))
KILN_PY_BIND_TENSOR(replicate, "tD", kiln_replicate(a[0].tensor, a[1].device))
KILN_PY_BIND_TENSOR(from_shards, "TDsx", from_shards(a))
KILN_PY_BIND_TENSOR(load_sharded, "ccDx", load_sharded(a))
KILN_PY_BIND(shard_axis, "t", int, kiln_shard_axis(a[0].tensor), PyLong_FromLong(result))
KILN_PY_BIND(shards, "t", kiln_tensor *, a[0].tensor, local_shards(arguments[0], result))
KILN_PY_BIND_STATUS(distributed_init, "c", kiln_distributed_init(*a[0].text ? a[0].text : NULL))
KILN_PY_BIND(distributed_world, "", kiln_device *, kiln_distributed_mesh(), describe_world(result))
KILN_PY_BIND_STATUS(distributed_barrier, "", kiln_distributed_barrier())

PyMethodDef kiln_py_sharding[] = {
    KILN_PY_ROW(shard, NULL),
    KILN_PY_ROW(replicate, NULL),
    KILN_PY_ROW(from_shards, NULL),
    KILN_PY_ROW(load_sharded, NULL),
    KILN_PY_ROW(shard_axis, NULL),
    KILN_PY_ROW(shards, NULL),
    KILN_PY_ROW(distributed_init, NULL),
    KILN_PY_ROW(distributed_world, NULL),
    KILN_PY_ROW(distributed_barrier, NULL),
    {0},
};
