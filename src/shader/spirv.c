/* Reflection of a SPIR-V module. The numbers are those of the SPIR-V specification. */
#include "shader/shader.h"

#include "base/error.h"

#include <stdlib.h>
#include <string.h>

enum {
    OP_ENTRY_POINT = 15,
    OP_EXECUTION_MODE = 16,
    OP_CAPABILITY = 17,
    OP_BOOL = 20,
    OP_INT = 21,
    OP_FLOAT = 22,
    OP_VECTOR = 23,
    OP_MATRIX = 24,
    OP_ARRAY = 28,
    OP_STRUCT = 30,
    OP_POINTER = 32,
    OP_CONSTANT = 43,
    OP_COMPOSITE = 44,
    OP_SPEC_TRUE = 48,
    OP_SPEC_FALSE = 49,
    OP_SPEC_CONSTANT = 50,
    OP_SPEC_COMPOSITE = 51,
    OP_SPEC_OP = 52,
    OP_FUNCTION = 54,
    OP_VARIABLE = 59,
    OP_DECORATE = 71,
    OP_MEMBER_DECORATE = 72,
    OP_ADD = 128,
    OP_MULTIPLY = 132
};
enum {
    SPEC_ID = 1,
    BUFFER_BLOCK = 3,
    ARRAY_STRIDE = 6,
    MATRIX_STRIDE = 7,
    BUILT_IN = 11,
    NON_WRITABLE = 24,
    BINDING = 33,
    SET = 34,
    OFFSET = 35
};
enum { UNIFORM_CONSTANT = 0, UNIFORM = 2, WORKGROUP = 4, PUSH_CONSTANT = 9, STORAGE_BUFFER = 12 };
enum {
    HEADER_WORDS = 5,
    COMPUTE = 5,
    LOCAL_SIZE = 17,
    WORKGROUP_SIZE = 25,
    MAX_DEPTH = 16,
    HIGHEST_BINDING = 1023
};

/* What is known of one id. */
typedef struct id_info {
    const uint32_t *definition;
    double number; /* a constant's value, or a type's size in bytes */
    uint32_t spec_id, binding, set, stride,
        read_only; /* read_only counts NonWritable, on members too */
    bool has_spec_id, is_buffer_block, is_local_size, is_used;
} id_info;

typedef struct module {
    const uint32_t *first, *end;
    id_info *ids;
    uint32_t bound, entry;
    kiln_constants *constants;
    kiln_interface *interface;
} module;

static uint32_t opcode(const uint32_t *words) { return words ? words[0] & 0xffff : 0; }
static uint32_t length(const uint32_t *words) { return words[0] >> 16; }

static void read_decoration(id_info *about, const uint32_t *words) {
    switch (words[2]) {
    case SPEC_ID: about->spec_id = words[3], about->has_spec_id = true; break;
    case BUFFER_BLOCK: about->is_buffer_block = true; break;
    case ARRAY_STRIDE: about->stride = words[3]; break;
    case BUILT_IN: about->is_local_size = words[3] == WORKGROUP_SIZE; break;
    case NON_WRITABLE: about->read_only++; break;
    case BINDING: about->binding = words[3]; break;
    case SET: about->set = words[3]; break;
    }
}

static uint32_t member_decoration(const module *m, uint32_t structure, uint32_t member,
                                  uint32_t which) {
    for (const uint32_t *words = m->first; words < m->end; words += length(words))
        if (opcode(words) == OP_MEMBER_DECORATE && words[1] == structure && words[2] == member &&
            words[3] == which)
            return words[4];
    return 0;
}

static kiln_status read_capability(kiln_interface *interface, uint32_t capability) {
    enum { DEVICE_ADDRESSES = 5347 };
    static const uint32_t features[][2] = {
        {9, KILN_FEATURE_FLOAT16},       {10, KILN_FEATURE_FLOAT64},
        {11, KILN_FEATURE_INT64},        {12, KILN_FEATURE_INT64_ATOMICS},
        {4433, KILN_FEATURE_STORAGE_16}, {4448, KILN_FEATURE_STORAGE_8},
        {6022, KILN_FEATURE_MATRICES}};
    for (size_t i = 0; i < KILN_LENGTH(features); i++)
        if (features[i][0] == capability) interface->features |= features[i][1];
    if (capability != DEVICE_ADDRESSES) return KILN_OK;
    return kiln_fail(KILN_E_UNAVAILABLE,
                     "the shader uses buffer references, which Kiln does not offer");
}

static kiln_status read_entry(module *m, const uint32_t *words) {
    const char *name = (const char *)&words[3];
    char *wanted = m->interface->entry;
    if (words[1] != COMPUTE || m->entry || (*wanted && strcmp(name, wanted) != 0)) return KILN_OK;
    if (strlen(name) >= sizeof m->interface->entry)
        return kiln_fail(KILN_E_LIMIT, "the shader's entry has too long a name");
    memcpy(wanted, name, strlen(name) + 1);
    m->entry = words[2];
    return KILN_OK;
}

/* KILN_AUTO if the type is not a scalar. A bool takes 32 bits. */
static kiln_dtype scalar_type(const uint32_t *type) {
    if (opcode(type) == OP_BOOL) return KILN_U32;
    if (opcode(type) == OP_FLOAT)
        return type[2] == 16 ? KILN_F16 : type[2] == 32 ? KILN_F32 : KILN_F64;
    return opcode(type) == OP_INT
               ? (kiln_dtype)((type[3] ? KILN_I8 : KILN_U8) + __builtin_ctz(type[2] / 8))
               : KILN_AUTO;
}

static void read_type(module *m, const uint32_t *words) {
    id_info *type = &m->ids[words[1]];
    type->definition = words;
    if (scalar_type(words) != KILN_AUTO) type->number = (double)kiln_dtype_size(scalar_type(words));
    if (opcode(words) == OP_VECTOR || opcode(words) == OP_MATRIX)
        type->number = m->ids[words[2]].number * words[3];
    if (opcode(words) == OP_ARRAY) type->number = m->ids[words[2]].number * m->ids[words[3]].number;
    for (uint32_t i = 2; opcode(words) == OP_STRUCT && i < length(words); i++)
        type->number += m->ids[words[i]].number;
}

static kiln_status read_constant(module *m, const uint32_t *words) {
    id_info *constant = &m->ids[words[2]];
    kiln_constants *constants = m->constants;
    if (length(words) > 3) constant->number = words[3];
    if (!constant->has_spec_id || constant->spec_id >= constants->given_count) return KILN_OK;
    kiln_dtype dtype = scalar_type(m->ids[words[1]].definition);
    kiln_specialization item = {constant->spec_id, (uint32_t)kiln_dtype_size(dtype)};
    KILN_TRY(kiln_shader_number(&constants->given[item.id], dtype, "specialisation constant",
                                item.id, &item.bits));
    constant->number = (uint32_t)item.bits;
    for (int i = 0; i < constants->count; i++)
        if (constants->items[i].id == item.id) return KILN_OK;
    constants->items[constants->count++] = item;
    return KILN_OK;
}

static kiln_status read_instruction(module *m, const uint32_t *words) {
    switch (opcode(words)) {
    case OP_CAPABILITY: return read_capability(m->interface, words[1]);
    case OP_ENTRY_POINT: return read_entry(m, words);
    case OP_EXECUTION_MODE:
        for (int axis = 0; axis < 3 && words[1] == m->entry && words[2] == LOCAL_SIZE; axis++)
            m->interface->threads[axis] = words[3 + axis];
        break;
    case OP_DECORATE: read_decoration(&m->ids[words[1]], words); break;
    case OP_MEMBER_DECORATE: m->ids[words[1]].read_only += words[3] == NON_WRITABLE; break;
    case OP_CONSTANT:
    case OP_SPEC_TRUE:
    case OP_SPEC_FALSE:
    case OP_SPEC_CONSTANT: return read_constant(m, words);
    case OP_COMPOSITE:
    case OP_SPEC_COMPOSITE:
        for (int axis = 0; axis < 3 && m->ids[words[2]].is_local_size && length(words) == 6; axis++)
            m->interface->threads[axis] = (int64_t)m->ids[words[3 + axis]].number;
        break;
    case OP_SPEC_OP: /* enough for the usual sizes of shared arrays */
        if (words[3] == OP_ADD)
            m->ids[words[2]].number = m->ids[words[4]].number + m->ids[words[5]].number;
        if (words[3] == OP_MULTIPLY)
            m->ids[words[2]].number = m->ids[words[4]].number * m->ids[words[5]].number;
        break;
    default:
        if (opcode(words) >= OP_BOOL && opcode(words) <= OP_POINTER) read_type(m, words);
    }
    return KILN_OK;
}

static kiln_status add_param(kiln_interface *interface, kiln_interface_param param) {
    if (interface->param_count == KILN_MAX_PARAMS)
        return kiln_fail(KILN_E_LIMIT, "the shader has more than %d buffers and push constants",
                         KILN_MAX_PARAMS);
    interface->params[interface->param_count++] = param;
    return KILN_OK;
}

/* Every scalar within the type, in order. `matrix_stride` applies to any matrix in it. */
static kiln_status add_scalars(const module *m, uint32_t id, uint32_t offset,
                               uint32_t matrix_stride, int depth) {
    const uint32_t *type = m->ids[id].definition;
    if (scalar_type(type) != KILN_AUTO)
        return add_param(m->interface, (kiln_interface_param){.dtype = scalar_type(type), offset});
    if (depth == MAX_DEPTH || !(m->ids[id].number >= 1))
        return kiln_fail(
            KILN_E_TYPE,
            "push constants must be numbers, in at most %d levels of arrays and structures",
            MAX_DEPTH);
    if (opcode(type) == OP_STRUCT) {
        for (uint32_t i = 0; i < length(type) - 2; i++)
            KILN_TRY(add_scalars(m, type[2 + i], offset + member_decoration(m, id, i, OFFSET),
                                 member_decoration(m, id, i, MATRIX_STRIDE), depth + 1));
        return KILN_OK;
    }
    bool is_array = opcode(type) == OP_ARRAY;
    uint32_t stride = is_array                    ? m->ids[id].stride
                      : opcode(type) == OP_MATRIX ? matrix_stride
                                                  : (uint32_t)m->ids[type[2]].number;
    for (uint32_t i = 0; i < (is_array ? m->ids[type[3]].number : type[3]); i++)
        KILN_TRY(add_scalars(m, type[2], offset + i * stride, matrix_stride, depth + 1));
    return KILN_OK;
}

static kiln_status add_buffer(const module *m, const id_info *variable, const id_info *type,
                              uint32_t storage) {
    if (variable->set || opcode(type->definition) != OP_STRUCT ||
        (storage != STORAGE_BUFFER && !type->is_buffer_block))
        return kiln_fail(KILN_E_TYPE,
                         "the shader's set %u, binding %u cannot be bound: each must be one "
                         "storage buffer, in set 0",
                         variable->set, variable->binding);
    if (variable->binding > HIGHEST_BINDING)
        return kiln_fail(KILN_E_LIMIT, "the shader has binding %u, but the highest may be %d",
                         variable->binding, HIGHEST_BINDING);
    bool written = !variable->read_only && type->read_only < length(type->definition) - 2;
    kiln_interface *interface = m->interface;
    for (kiln_interface_param *same = interface->params;
         same < interface->params + interface->param_count; same++) {
        if (!same->is_buffer || same->location != variable->binding) continue;
        same->written |= written;
        return KILN_OK;
    }
    return add_param(interface,
                     (kiln_interface_param){true, written, .location = variable->binding});
}

static kiln_status add_variable(const module *m, const uint32_t *words) {
    uint32_t type = m->ids[words[1]].definition[3], storage = words[3];
    const id_info *variable = &m->ids[words[2]];
    if (storage == PUSH_CONSTANT) return add_scalars(m, type, 0, 0, 0);
    if (!variable->is_used) return KILN_OK;
    if (storage == WORKGROUP)
        m->interface->shared_bytes +=
            m->ids[type].number < 1e12 ? (uint64_t)m->ids[type].number : (uint64_t)1e12;
    bool is_bound = storage == UNIFORM_CONSTANT || storage == UNIFORM || storage == STORAGE_BUFFER;
    return is_bound ? add_buffer(m, variable, &m->ids[type], storage) : KILN_OK;
}

static kiln_status read_module(module *m) {
    const uint32_t *code = m->first;
    for (; code < m->end && opcode(code) != OP_FUNCTION; code += length(code))
        KILN_TRY(read_instruction(m, code));
    if (!m->entry)
        return kiln_fail(KILN_E_ARGUMENT, "the module has no compute shader%s%s",
                         *m->interface->entry ? " named " : "", m->interface->entry);
    /* A literal may be mistaken for an id here, which only makes an unused binding required. */
    for (const uint32_t *word = code; word < m->end; word++)
        if (*word < m->bound) m->ids[*word].is_used = true;
    for (const uint32_t *words = m->first; words < code; words += length(words))
        if (opcode(words) == OP_VARIABLE && opcode(m->ids[words[1]].definition) == OP_POINTER)
            KILN_TRY(add_variable(m, words));
    return KILN_OK;
}

kiln_status kiln_spirv_inspect(const kiln_text *binary, kiln_constants *constants,
                               kiln_interface *interface) {
    const uint32_t *words = (const uint32_t *)binary->chars;
    module m = {words + HEADER_WORDS,
                words + binary->length / 4,
                kiln_allocate(words[3], sizeof(id_info)),
                words[3],
                0,
                constants,
                interface};
    kiln_status status = m.ids ? read_module(&m) : KILN_E_NOMEM;
    free(m.ids);
    return status;
}
