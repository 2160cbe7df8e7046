/* Loads and stores, each with the cheapest instructions that its index is known to allow. */
#include "codegen/cpu/lowering.h"

#include "passes/address.h"

cpu_access kiln_cpu_access_at(cpu_lowering *c, const cpu_point *point, kiln_ref ref) {
    const kiln_inst *inst = &c->ir->insts[ref];
    cpu_access access = {.pointer = kiln_cpu_binding(c, inst->args[0])->scalar.text,
                         .type = inst->type};
    access.index = kiln_cpu_index_at(c, point, inst->args[1]);
    access.mask = access.live = kiln_cpu_live(c, point, inst->axes);
    if (inst->op == KILN_OP_CAS) return access;
    cpu_value mask = kiln_cpu_value_at(c, point, inst->args[2]);
    access.mask = kiln_cpu_binary(&c->w, KILN_OP_AND, access.live, mask);
    if (!mask.is_vector && !mask.is_constant) access.condition = mask;
    return access;
}

bool kiln_cpu_is_plain(const cpu_lowering *c, kiln_ref load, kiln_dtype type) {
    const kiln_inst *inst = &c->ir->insts[load], *mask = &c->ir->insts[inst->args[2]];
    return inst->op == KILN_OP_LOAD && inst->type == type && mask->op == KILN_OP_CONST && mask->imm;
}

kiln_ref kiln_cpu_stride_in_place(cpu_lowering *c, kiln_ref load, kiln_dtype type, int axis) {
    if (!kiln_cpu_is_plain(c, load, type)) return 0;
    return kiln_stride_along(c->ir, c->ir->insts[load].args[1], c->ir->axes[axis]);
}

bool kiln_cpu_is_contiguous(cpu_lowering *c, kiln_ref load, kiln_dtype type, int axis) {
    kiln_ref stride = kiln_cpu_stride_in_place(c, load, type, axis);
    return kiln_ir_is_const(c->ir, stride) && c->ir->insts[stride].imm == 1;
}

/* Lanes that one masked load or store can serve: lane l is at `start` + l. */
typedef struct run {
    int64_t start;
    unsigned lanes;
} run;

enum { MOST_RUNS = 4 };

/* How many runs make up a pattern, or 0 if a gather is faster. */
static int split_into_runs(const cpu_lowering *c, const cpu_index *index, run *runs) {
    if (index->varying.text) return 0;
    int count = 0, limit = (int)kiln_clamp(c->w.lanes / MOST_RUNS, 1, MOST_RUNS);
    for (int lane = 0; lane < c->w.lanes; lane++) {
        int64_t start = (int64_t)((uint64_t)index->pattern[lane] - (uint64_t)lane);
        int found = 0;
        while (found < count && runs[found].start != start) found++;
        if (found == limit) return 0;
        if (found == count) runs[count++] = (run){start, 0};
        runs[found].lanes |= 1u << lane;
    }
    return count;
}

/* The operands of one vector load or store, from which move_run() and move_scattered() make a C
 * expression. */
typedef struct move {
    const cpu_access *access;
    const char *verb; /* "load" or "store" */
    const char *type, *address;
    cpu_value value, mask;
    int depth;
} move;

static move start_move(cpu_lowering *c, const cpu_access *access, const char *verb,
                       cpu_value value) {
    cpu_writer *w = &c->w;
    move m = {.access = access, .verb = verb, .type = kiln_cpu_type_name(access->type, false)};
    m.address = CPU_FORMAT(w, "%s + %s", access->pointer, access->index.base.text);
    m.value = kiln_cpu_splat(w, value);
    m.mask = kiln_cpu_splat(w, access->mask);
    m.depth = kiln_cpu_deeper(kiln_cpu_deeper(access->index.base.depth, m.value), m.mask);
    return m;
}

static const char *move_run(cpu_lowering *c, const move *m, const char *value, run part, int runs) {
    const char *mask = runs == 1
                           ? m->mask.text
                           : CPU_FORMAT(&c->w, "%s & lanes_in(0x%x)", m->mask.text, part.lanes);
    return CPU_FORMAT(&c->w, "%s_%s(%s, %s + %s, %s)", m->verb, m->type, value, m->address,
                      kiln_cpu_number(&c->w, part.start).text, mask);
}

/* Emits a run-time search of the offsets for contiguous runs, once for all their users. */
static const char *find_runs(cpu_lowering *c, cpu_value offsets, cpu_value live) {
    cpu_writer *w = &c->w;
    const char *operands = CPU_FORMAT(w, "%s, %s", offsets.text, live.text);
    kiln_hash key = {0};
    kiln_hash_string(&key, operands);
    cpu_value runs;
    if (kiln_cpu_recall(w, key, &runs)) return runs.text;
    runs = (cpu_value){.text = kiln_cpu_new_name(w, "runs"),
                       .depth = kiln_cpu_deeper(kiln_cpu_deeper(w->floor, offsets), live)};
    kiln_cpu_line_at(
        w, runs.depth,
        CPU_FORMAT(w, "runs %s = find_runs(%s, %d);", runs.text, operands, runs.depth < w->depth));
    kiln_cpu_remember(w, key, runs);
    return runs.text;
}

static bool has_near_offsets(const cpu_lowering *c, const cpu_index *index) {
    for (int lane = 0; lane < c->w.lanes; lane++)
        if (index->pattern[lane] != (int32_t)index->pattern[lane]) return false;
    return !index->varying.text || index->varying.type == KILN_I32;
}

/* `general` is "gather" or "scatter", the instruction for offsets that form no runs. */
static const char *move_scattered(cpu_lowering *c, move *m, const char *general) {
    cpu_writer *w = &c->w;
    const cpu_index *index = &m->access->index;
    bool is_near = has_near_offsets(c, index);
    c->scattered_types |= 1u << m->access->type;
    cpu_value offsets = kiln_cpu_index_offsets(c, index, is_near ? KILN_I32 : KILN_I64);
    m->depth = kiln_cpu_deeper(m->depth, offsets);
    const char *start = CPU_FORMAT(w, "%s(%s, %s", m->type, m->value.text, m->address);
    if (is_near && !index->varying.text)
        return CPU_FORMAT(w, "%s_%s, %s, %s)", general, start, offsets.text, m->mask.text);

    cpu_value live = kiln_cpu_splat(w, m->access->live);
    m->depth = kiln_cpu_deeper(m->depth, live);
    if (is_near)
        return CPU_FORMAT(w, "%s_runs_%s, %s, &%s, %s)", m->verb, start, offsets.text,
                          find_runs(c, offsets, live), m->mask.text);
    cpu_value near = kiln_cpu_define(w, KILN_I32, true, offsets.depth,
                                     CPU_FORMAT(w, "FROM_FIRST(%s)", offsets.text));
    cpu_value far = kiln_cpu_define(w, KILN_BOOL, true, offsets.depth,
                                    CPU_FORMAT(w, "FAR_FROM_FIRST(%s)", offsets.text));
    return CPU_FORMAT(w,
                      "bits_of(%s & %s) ? %s_far_%s, &%s, %s) : %s_runs_%s + %s[0], %s, &%s, %s)",
                      far.text, m->mask.text, m->verb, start, offsets.text, m->mask.text, m->verb,
                      start, offsets.text, near.text, find_runs(c, near, live), m->mask.text);
}

/* A pattern that spans at most two vectors, which start at `lowest`. */
typedef struct span {
    int64_t lowest;
    unsigned users[2][CPU_MAX_LANES]; /* the lanes that have each element */
    unsigned used[2];
    bool repeats;
} span;

static bool find_span(const cpu_lowering *c, const cpu_index *index, span *s) {
    uint64_t lanes = (uint64_t)c->w.lanes;
    *s = (span){INT64_MAX};
    for (uint64_t lane = 0; lane < lanes; lane++)
        s->lowest = kiln_least(s->lowest, index->pattern[lane]);
    for (uint64_t lane = 0; lane < lanes; lane++) {
        uint64_t at = (uint64_t)index->pattern[lane] - (uint64_t)s->lowest;
        if (at >= 2 * lanes) return false;
        s->repeats |= s->users[at / lanes][at % lanes];
        s->users[at / lanes][at % lanes] |= 1u << lane;
        s->used[at / lanes] |= 1u << at % lanes;
    }
    return !index->varying.text;
}

/* Whether a move under any mask is one instruction. */
static bool has_masked_moves(const cpu_lowering *c, kiln_dtype type) {
    return c->target->isa == KILN_ISA_AVX512 && kiln_dtype_size(type) * (size_t)c->w.lanes >= 16 &&
           kiln_dtype_size(type) <= (size_t)c->word_bytes;
}

/* The elements of one half of a span that the lanes of a mask have. */
static const char *spread_mask(cpu_lowering *c, const span *s, int half, cpu_value mask) {
    cpu_writer *w = &c->w;
    if (!mask.is_vector) return CPU_FORMAT(w, "lanes_in(0x%x)", s->used[half]);
    const char *users = "";
    for (int lane = 0; lane < w->lanes; lane++)
        users = CPU_FORMAT(w, "%s0x%x, ", users, s->users[half][lane]);
    return kiln_cpu_define(
               w, KILN_BOOL, true, mask.depth,
               CPU_FORMAT(w, "ne_u32(bits_of(%s) & (u32v){%s}, splat_u32(0))", mask.text, users))
        .text;
}

/* Loads a span as its two vectors and a shuffle. For any other pattern the result has no text. */
static cpu_value load_shuffled(cpu_lowering *c, const cpu_access *access, cpu_value fill) {
    cpu_writer *w = &c->w;
    const cpu_index *index = &access->index;
    cpu_value mask = access->mask;
    span s;
    if (!find_span(c, index, &s) || (mask.is_vector && (!has_masked_moves(c, access->type) ||
                                                        kiln_cpu_index_steps_by(c, index, 2) ||
                                                        kiln_cpu_index_steps_by(c, index, -1))))
        return (cpu_value){0};
    const char *type = kiln_cpu_type_name(access->type, false), *sources = "", *halves[2];
    for (int lane = 0; lane < w->lanes; lane++)
        sources = CPU_FORMAT(w, "%s, %d", sources, (int)(index->pattern[lane] - s.lowest));
    for (int half = 0; half < 2; half++) {
        const char *address = CPU_FORMAT(w, "%s + %s + %s", access->pointer, index->base.text,
                                         kiln_cpu_number(w, s.lowest + half * w->lanes).text);
        halves[half] = CPU_FORMAT(w, "splat_%s(0)", type);
        if (s.used[half] == ~0u >> (32 - w->lanes) && !mask.is_vector)
            halves[half] = CPU_FORMAT(w, "(%sv)AT(%s, %s)", type, type, address);
        else if (s.used[half])
            halves[half] = CPU_FORMAT(w, "load_%s(%s, %s, %s)", type, halves[half], address,
                                      spread_mask(c, &s, half, mask));
    }
    const char *text = CPU_FORMAT(w, "PERMUTE(%s, %s%s)", halves[0], halves[1], sources);
    int depth = kiln_cpu_deeper(index->base.depth, mask);
    if (!mask.is_vector && !kiln_cpu_is(mask, true)) {
        fill = kiln_cpu_splat(w, fill);
        depth = kiln_cpu_deeper(depth, fill);
        text = CPU_FORMAT(w, "%s ? (%sv)%s : %s", mask.text, type, text, fill.text);
    }
    cpu_value loaded = kiln_cpu_define_load(w, access->type, true, depth, text);
    return mask.is_vector ? kiln_cpu_select(w, mask, loaded, fill) : loaded;
}

/* Stores a span as two shuffles, each under a mask. False for any other pattern. */
static bool store_shuffled(cpu_lowering *c, const move *m) {
    cpu_writer *w = &c->w;
    span s;
    if (!has_masked_moves(c, m->access->type) || !find_span(c, &m->access->index, &s) || s.repeats)
        return false;
    for (int half = 0; half < 2 && s.used[half]; half++) {
        const char *sources = "";
        for (int lane = 0; lane < w->lanes; lane++)
            sources = CPU_FORMAT(w, "%s, %d", sources,
                                 s.users[half][lane] ? __builtin_ctz(s.users[half][lane]) : 0);
        kiln_cpu_line(
            w, "store_%s(PERMUTE(%s, %s%s), %s + %s, %s);", m->type, m->value.text, m->value.text,
            sources, m->address, kiln_cpu_number(w, s.lowest + half * w->lanes).text,
            spread_mask(c, &s, half, kiln_cpu_is(m->mask, true) ? m->access->mask : m->mask));
    }
    return true;
}

/* A uniform mask becomes a branch, since a masked load takes hundreds of cycles if its dead lanes
 * lie outside the mapped pages, as whole rows of padding do. */
static cpu_value load_consecutive(cpu_lowering *c, const cpu_access *access, cpu_value fill) {
    cpu_writer *w = &c->w;
    cpu_value base = access->index.base, condition = access->mask, live = access->live;
    const char *type = kiln_cpu_type_name(access->type, false);
    const char *text = CPU_FORMAT(w, "AT(%s, %s + %s)", type, access->pointer, base.text);
    if (kiln_cpu_is(condition, true))
        return kiln_cpu_define_load(w, access->type, true, base.depth, text);
    fill = kiln_cpu_splat(w, fill);
    int depth = kiln_cpu_deeper(kiln_cpu_deeper(base.depth, access->mask), fill);
    if (condition.is_vector) {
        condition = access->condition;
        text = CPU_FORMAT(w, "load_%s(%s, %s + %s, %s)", type, fill.text, access->pointer,
                          base.text, live.text);
    }
    return kiln_cpu_define_load(
        w, access->type, true, depth,
        CPU_FORMAT(w, "%s ? (%sv)%s : %s", condition.text, type, text, fill.text));
}

static cpu_value load_vector(cpu_lowering *c, const cpu_access *access, cpu_value fill) {
    cpu_writer *w = &c->w;
    const cpu_index *index = &access->index;
    if (kiln_cpu_index_steps_by(c, index, 1) && (!access->mask.is_vector || access->condition.text))
        return load_consecutive(c, access, fill);
    run runs[MOST_RUNS];
    int count = split_into_runs(c, index, runs);
    cpu_value shuffled = count == 1 || (count && access->mask.is_vector)
                             ? (cpu_value){0}
                             : load_shuffled(c, access, fill);
    if (shuffled.text) return shuffled;
    move m = start_move(c, access, "load", fill);
    const char *text = m.value.text;
    for (int i = 0; i < count; i++) text = move_run(c, &m, text, runs[i], count);
    bool is_reversed = kiln_cpu_index_steps_by(c, index, -1);
    if (is_reversed || kiln_cpu_index_steps_by(c, index, 2)) {
        c->scattered_types |= 1u << access->type;
        text = CPU_FORMAT(w, "load_%s_%s(%s, %s, %s)", is_reversed ? "reversed" : "even", m.type,
                          m.value.text, m.address, m.mask.text);
    } else if (!count) {
        text = move_scattered(c, &m, "gather");
    }
    return kiln_cpu_define_load(w, access->type, true, m.depth, text);
}

static cpu_value load_scalar(cpu_lowering *c, const cpu_access *access, cpu_value fill) {
    cpu_writer *w = &c->w;
    cpu_value mask = access->mask, base = access->index.base;
    const char *text = CPU_FORMAT(w, "%s[%s]", access->pointer, base.text);
    if (!kiln_cpu_is(mask, true))
        text = CPU_FORMAT(w, "%s(%s) ? %s : 0", mask.is_vector ? "bits_of" : "", mask.text, text);
    cpu_value loaded =
        kiln_cpu_define_load(w, access->type, false, kiln_cpu_deeper(base.depth, mask), text);
    return kiln_cpu_is(fill, 0) && !mask.is_vector ? loaded
                                                   : kiln_cpu_select(w, mask, loaded, fill);
}

cpu_value kiln_cpu_load(cpu_lowering *c, const cpu_access *access, cpu_value fill) {
    if (access->type == KILN_BOOL) {
        cpu_access bytes = *access;
        bytes.type = KILN_U8;
        fill = kiln_cpu_cast(&c->w, KILN_U8, fill);
        return kiln_cpu_cast(&c->w, KILN_BOOL, kiln_cpu_load(c, &bytes, fill));
    }
    return kiln_cpu_index_steps_by(c, &access->index, 0) ? load_scalar(c, access, fill)
                                                         : load_vector(c, access, fill);
}

void kiln_cpu_store(cpu_lowering *c, const cpu_access *access, cpu_value value) {
    cpu_writer *w = &c->w;
    if (access->type == KILN_BOOL) {
        cpu_access bytes = *access;
        bytes.type = KILN_U8;
        kiln_cpu_store(c, &bytes, kiln_cpu_cast(w, KILN_U8, value));
        return;
    }
    const cpu_index *index = &access->index;
    cpu_value mask = access->mask;
    if (kiln_cpu_index_steps_by(c, index, 0) && !value.is_vector) {
        const char *guard =
            CPU_FORMAT(w, "if (%s(%s)) ", mask.is_vector ? "bits_of" : "", mask.text);
        kiln_cpu_line(w, "%s%s[%s] = %s;", kiln_cpu_is(mask, true) ? "" : guard, access->pointer,
                      index->base.text, value.text);
        return;
    }
    if (kiln_cpu_index_steps_by(c, index, 1) && access->streams) {
        move m = start_move(c, access, "store", value);
        kiln_cpu_line(w, "STREAM(%s, %s, %s, %s);", m.type, m.value.text, m.address, m.mask.text);
        return;
    }
    if (kiln_cpu_index_steps_by(c, index, 1) && kiln_cpu_is(mask, true)) {
        kiln_cpu_line(w, "AT(%s, %s + %s) = %s;", kiln_cpu_type_name(access->type, false),
                      access->pointer, index->base.text, kiln_cpu_splat(w, value).text);
        return;
    }
    move m = start_move(c, access, "store", value);
    run runs[MOST_RUNS];
    int count = split_into_runs(c, index, runs);
    for (int i = 0; i < count; i++)
        kiln_cpu_line(w, "%s;", move_run(c, &m, m.value.text, runs[i], count));
    if (!count && !store_shuffled(c, &m)) kiln_cpu_line(w, "%s;", move_scattered(c, &m, "scatter"));
}

bool kiln_cpu_store_pair(cpu_lowering *c, const cpu_access accesses[2], const cpu_value values[2]) {
    for (int i = 0; i < 2; i++)
        if (!kiln_cpu_index_steps_by(c, &accesses[i].index, 2) ||
            accesses[i].type != accesses[0].type || accesses[i].type == KILN_BOOL)
            return false;
    move a = start_move(c, &accesses[0], "store", values[0]),
         b = start_move(c, &accesses[1], "store", values[1]);
    c->scattered_types |= 1u << accesses->type;
    kiln_cpu_line(&c->w, "store_pair_%s(%s, %s, %s, %s, %s, %s);", a.type, a.value.text, a.address,
                  a.mask.text, b.value.text, b.address, b.mask.text);
    return true;
}
