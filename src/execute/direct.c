/* A loop for each kind of node. All but maps and gathers are one strided copy, or a few. */
#include "execute/direct.h"

#include "base/error.h"
#include "base/integers.h"

#include <stdlib.h>
#include <string.h>

/* Every node is stored, and a float sum is one running total, which a long one would outgrow. */
enum { MOST_ELEMENTS = 1 << 22, LONGEST_FLOAT_SUM = 1024, CHUNK = 256 };

static bool has_loop(const kiln_dag *dag, int item) {
    const kiln_operation *own = kiln_item_operation(dag, item);
    if (!own->device || !own->device->is_direct || dag->items[item].shared) return false;
    if (dag->items[item].kind == KILN_NODE_BUFFER) return true;
    if (own->size > MOST_ELEMENTS) return false;
    const kiln_operation *last =
        own->source_count
            ? kiln_item_operation(dag, kiln_item_source(dag, item, (int)own->source_count - 1))
            : own;
    switch (own->kind) {
    case KILN_NODE_CONSTANT:
    case KILN_NODE_IOTA:
    case KILN_NODE_VIEW:
    case KILN_NODE_RESHAPE:
    case KILN_NODE_PAD:
    case KILN_NODE_CONCAT:
    case KILN_NODE_UPDATE:
    case KILN_NODE_GATHER:
    case KILN_NODE_SCAN: return true;
    case KILN_NODE_MAP: return last->dtype != KILN_BOOL || kiln_ops[own->op].flags & KILN_ON_BOOLS;
    case KILN_NODE_REDUCE:
        return own->op != KILN_OP_ADD || !kiln_dtype_is_float(own->dtype) ||
               last->size / own->size <= LONGEST_FLOAT_SUM;
    case KILN_NODE_SCATTER: return !own->op;
    default: return false;
    }
}

bool kiln_is_direct(const kiln_dag *dag) {
    for (int i = 0; i < (int)dag->item_count; i++)
        if (!has_loop(dag, i)) return false;
    return dag->item_count;
}

/* Elements in memory. The strides count bytes. */
typedef struct strided {
    char *data;
    int64_t strides[KILN_MAX_RANK];
} strided;

static char *data_of(const kiln_buffer *buffer) {
    return (char *)(uintptr_t)buffer->address; /* NOLINT(performance-no-int-to-ptr) */
}

static strided row_major(const kiln_operation *own, const kiln_buffer *buffer) {
    strided all;
    all.data = data_of(buffer);
    int64_t stride = (int64_t)kiln_dtype_size(own->dtype);
    for (int i = own->rank; i-- > 0; stride *= own->dims[i]) all.strides[i] = stride;
    return all;
}

static strided viewed(const strided *whole, int whole_rank, const int64_t *packed, int rank) {
    kiln_packed_view view = kiln_unpack_view(packed, rank);
    strided part = {whole->data};
    for (int i = 0; i < whole_rank; i++) part.data += view.start[i] * whole->strides[i];
    for (int i = 0; i < rank; i++)
        part.strides[i] = view.step[i] ? view.step[i] * whole->strides[view.axis[i]] : 0;
    return part;
}

/* `size` is a constant at each call, so that every width gets a loop of plain moves. */
static inline void copy_elements(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                                 int64_t count, size_t size) {
    for (int64_t i = 0; i < count; i++) memcpy(to + i * to_stride, from + i * from_stride, size);
}

static void combine_row(kiln_op op, kiln_dtype dtype, char *to, int64_t to_stride, const char *from,
                        int64_t from_stride, int64_t count) {
    switch (op ? 0 : kiln_dtype_size(dtype)) {
    case 1: copy_elements(to, to_stride, from, from_stride, count, 1); return;
    case 2: copy_elements(to, to_stride, from, from_stride, count, 2); return;
    case 4: copy_elements(to, to_stride, from, from_stride, count, 4); return;
    case 8: copy_elements(to, to_stride, from, from_stride, count, 8); return;
    default: break;
    }
    for (; count-- > 0; to += to_stride, from += from_stride) {
        kiln_bits pair[] = {kiln_bits_load(dtype, to), kiln_bits_load(dtype, from)};
        kiln_bits_store(dtype, to, kiln_op_apply(op, dtype, dtype, pair));
    }
}

/* to = op(to, from), or `from` itself if op is nop, in row-major order over the shape of `over`. */
static void combine(kiln_op op, const kiln_operation *over, const strided *to,
                    const strided *from) {
    int inner = over->rank - 1;
    while (inner >= 0 && over->dims[inner] == 1) inner--;
    if (inner < 0) {
        combine_row(op, over->dtype, to->data, 0, from->data, 0, 1);
        return;
    }
    int64_t at[KILN_MAX_RANK] = {0}, to_offset = 0, from_offset = 0;
    for (int axis = 0; axis >= 0 && over->size;) {
        combine_row(op, over->dtype, to->data + to_offset, to->strides[inner],
                    from->data + from_offset, from->strides[inner], over->dims[inner]);
        for (axis = inner - 1; axis >= 0; at[axis--] = 0) {
            bool wraps = ++at[axis] == over->dims[axis];
            to_offset += to->strides[axis] * (wraps ? 1 - over->dims[axis] : 1);
            from_offset += from->strides[axis] * (wraps ? 1 - over->dims[axis] : 1);
            if (!wraps) break;
        }
    }
}

static void fill(const kiln_operation *own, char *to, kiln_bits value) {
    combine_row(KILN_OP_NOP, own->dtype, to, (int64_t)kiln_dtype_size(own->dtype),
                (const char *)&value, 0, own->size);
}

static void load_chunk(kiln_dtype dtype, const char *from, int64_t count, kiln_bits *values) {
    size_t size = kiln_dtype_size(dtype);
    memset(values, 0, (size_t)count * sizeof *values);
    combine_row(KILN_OP_NOP, dtype, (char *)values, sizeof *values, from, (int64_t)size, count);
    int spare = 64 - 8 * (int)size;
    for (int64_t i = 0; i < count && kiln_dtype_is_signed(dtype); i++)
        values[i] = (kiln_bits)((int64_t)(values[i] << spare) >> spare);
    for (int64_t i = 0; i < count && dtype == KILN_BOOL; i++) values[i] = values[i] != 0;
}

/* Into the first operand. What computes and checks indices has loops of its own. */
static void map_chunk(const kiln_operation *own, kiln_dtype from, kiln_bits (*x)[CHUNK],
                      int64_t count) {
    bool is_index = kiln_dtype_is_signed(from);
    if (own->op == KILN_OP_CAST && is_index && kiln_dtype_is_integer(own->dtype)) return;
    if (own->op == KILN_OP_SELECT)
        for (int64_t i = 0; i < count; i++) x[0][i] = x[0][i] ? x[1][i] : x[2][i];
    else if (own->op == KILN_OP_ADD && is_index)
        for (int64_t i = 0; i < count; i++) x[0][i] += x[1][i];
    else if (own->op == KILN_OP_LT && is_index)
        for (int64_t i = 0; i < count; i++) x[0][i] = (int64_t)x[0][i] < (int64_t)x[1][i];
    else
        for (int64_t i = 0; i < count; i++)
            x[0][i] =
                kiln_op_apply(own->op, own->dtype, from, (kiln_bits[]){x[0][i], x[1][i], x[2][i]});
}

/* One item, and the memory of all. */
typedef struct computation {
    const kiln_dag *dag;
    kiln_buffer **buffers;
    int item;
    const kiln_operation *own;
    strided result;
} computation;

static const kiln_operation *source_of(const computation *self, int which) {
    return kiln_item_operation(self->dag, kiln_item_source(self->dag, self->item, which));
}

static strided elements_of(const computation *self, int which) {
    return row_major(source_of(self, which),
                     self->buffers[kiln_item_source(self->dag, self->item, which)]);
}

static int64_t index_at(const computation *self, int which, int64_t position) {
    const void *data = data_of(self->buffers[kiln_item_source(self->dag, self->item, which)]);
    return source_of(self, which)->dtype == KILN_I32 ? ((const int32_t *)data)[position]
                                                     : ((const int64_t *)data)[position];
}

static void map(const computation *self) {
    const kiln_operation *own = self->own;
    int64_t size = (int64_t)kiln_dtype_size(own->dtype);
    kiln_bits operands[3][CHUNK];
    for (int64_t done = 0; done < own->size; done += CHUNK) {
        int64_t count = kiln_least(own->size - done, CHUNK);
        kiln_dtype from = own->dtype;
        for (int k = 0; k < (int)own->source_count; k++) {
            from = source_of(self, k)->dtype;
            load_chunk(from, elements_of(self, k).data + done * (int64_t)kiln_dtype_size(from),
                       count, operands[k]);
        }
        for (size_t k = own->source_count; k < 3; k++)
            memset(operands[k], 0, (size_t)count * sizeof(kiln_bits));
        map_chunk(own, from, operands, count);
        combine_row(KILN_OP_NOP, own->dtype, self->result.data + done * size, size,
                    (const char *)operands, sizeof(kiln_bits), count);
    }
}

static void gather(const computation *self) {
    int64_t count = source_of(self, 1)->size, rows = source_of(self, 0)->dims[0];
    strided table = elements_of(self, 0);
    size_t bytes = (size_t)table.strides[0];
    for (int64_t i = 0; i < count; i++) {
        int64_t row = index_at(self, 1, i);
        if (row >= 0 && row < rows)
            memcpy(self->result.data + (size_t)i * bytes, table.data + (size_t)row * bytes, bytes);
        else
            memset(self->result.data + (size_t)i * bytes, 0, bytes);
    }
}

static void scatter(const computation *self) {
    kiln_packed_scatter how = kiln_unpack_scatter(kiln_attributes(self->own));
    kiln_operation write = *source_of(self, 1);
    int64_t dims[KILN_MAX_RANK], writes = write.dims[0];
    write.dims = memcpy(dims, write.dims, (size_t)write.rank * sizeof *dims);
    dims[0] = 1;
    strided to = viewed(&self->result, self->own->rank, how.view, write.rank),
            from = elements_of(self, 1);
    char *origin = to.data;
    for (int64_t i = 0; i < writes; i++, from.data += from.strides[0]) {
        bool is_within = true;
        to.data = origin;
        for (int k = 0; k < how.index_count && is_within; k++) {
            int64_t index = index_at(self, 2 + k, i);
            is_within = index >= 0 && index < self->own->dims[how.axes[k]];
            if (is_within) to.data += index * self->result.strides[how.axes[k]];
        }
        if (is_within) combine(KILN_OP_NOP, &write, &to, &from);
    }
}

static void concatenate(const computation *self) {
    strided to = self->result;
    int64_t axis = *kiln_attributes(self->own);
    for (int k = 0; k < (int)self->own->source_count; k++) {
        strided part = elements_of(self, k);
        combine(KILN_OP_NOP, source_of(self, k), &to, &part);
        to.data += source_of(self, k)->dims[axis] * to.strides[axis];
    }
}

/* Each element after the first along the axis takes in the one before it. */
static void scan(const computation *self) {
    kiln_operation later = *self->own;
    int64_t dims[KILN_MAX_RANK], axis = *kiln_attributes(self->own);
    later.dims = memcpy(dims, later.dims, (size_t)later.rank * sizeof *dims);
    dims[axis]--;
    strided to = self->result;
    to.data += to.strides[axis];
    combine(later.op, &later, &to, &self->result);
}

static void compute_from_sources(const computation *self) {
    const kiln_operation *own = self->own, *source = source_of(self, 0);
    const int64_t *attributes = kiln_attributes(own);
    strided to = self->result, from = elements_of(self, 0);
    if (own->kind == KILN_NODE_UPDATE || own->kind == KILN_NODE_SCATTER ||
        own->kind == KILN_NODE_SCAN)
        memcpy(to.data, from.data, kiln_operation_bytes(own));
    switch (own->kind) {
    case KILN_NODE_VIEW:
        from = viewed(&from, source->rank, attributes, own->rank);
        combine(KILN_OP_NOP, own, &to, &from);
        return;
    case KILN_NODE_UPDATE:
        to = viewed(&to, own->rank, attributes, source_of(self, 1)->rank);
        from = elements_of(self, 1);
        combine(KILN_OP_NOP, source_of(self, 1), &to, &from);
        return;
    case KILN_NODE_PAD:
        fill(own, to.data, (kiln_bits)attributes[0]);
        for (int i = 0; i < own->rank; i++) to.data += attributes[1 + i] * to.strides[i];
        combine(KILN_OP_NOP, source, &to, &from);
        return;
    case KILN_NODE_REDUCE:
        fill(own, to.data, kiln_op_identity(own->op, own->dtype));
        for (int i = 0; i < own->rank; i++) to.strides[i] *= !(attributes[0] >> i & 1);
        combine(own->op, source, &to, &from);
        return;
    case KILN_NODE_MAP: map(self); return;
    case KILN_NODE_CONCAT: concatenate(self); return;
    case KILN_NODE_GATHER: gather(self); return;
    case KILN_NODE_SCATTER: scatter(self); return;
    default: scan(self); return;
    }
}

static kiln_buffer *computed(const kiln_snapshot *snapshot, kiln_buffer **buffers, int position) {
    const kiln_dag *dag = &snapshot->dag;
    const kiln_item *item = &dag->items[position];
    const kiln_operation *own = &item->node->operation;
    if (item->kind == KILN_NODE_BUFFER) return kiln_buffer_retain(snapshot->inputs[item->argument]);
    if (item->kind == KILN_NODE_RESHAPE)
        return kiln_buffer_retain(buffers[kiln_item_source(dag, position, 0)]);
    kiln_buffer *buffer = kiln_buffer_create(own->device, kiln_operation_bytes(own));
    if (!buffer) return NULL;
    if (item->kind == KILN_NODE_CONSTANT) fill(own, data_of(buffer), item->node->scalar);
    for (int64_t i = 0; item->kind == KILN_NODE_IOTA && i < own->size; i++)
        kiln_bits_store(own->dtype, data_of(buffer) + (size_t)i * kiln_dtype_size(own->dtype),
                        (kiln_bits)i);
    if (item->source_count)
        compute_from_sources(&(computation){dag, buffers, position, own, row_major(own, buffer)});
    return buffer;
}

kiln_status kiln_compute_directly(kiln_snapshot *snapshot) {
    size_t count = snapshot->dag.item_count, done = 0;
    kiln_buffer **buffers = kiln_allocate(count, sizeof(kiln_buffer *) + sizeof(int));
    if (!buffers) return KILN_E_NOMEM;
    int *output_of = (int *)(buffers + count);
    for (; done < count && (buffers[done] = computed(snapshot, buffers, (int)done)); done++) {
        const kiln_item *item = &snapshot->dag.items[done];
        /* A constant that stays one can still become a literal. */
        bool is_kept = item->wanted || (item->visible && item->kind != KILN_NODE_CONSTANT);
        output_of[done] = is_kept ? (int)done : -1;
    }
    if (done == count) kiln_snapshot_free(snapshot, output_of, buffers);
    for (size_t i = 0; i < done; i++) kiln_buffer_release(buffers[i]);
    free((void *)buffers);
    return done == count ? KILN_OK : kiln_earlier_failure();
}
