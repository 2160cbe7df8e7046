/* Recording the steps of a function that is being differentiated. */
#include "graph/tape.h"

#include "graph/composite.h"
#include "graph/trace.h"

#include <stdlib.h>

static _Thread_local kiln_tape *current;

kiln_tape *kiln_tape_begin(void) {
    if (!current && !(current = kiln_allocate(1, sizeof *current))) return NULL;
    current->references++;
    current->depth++;
    return current;
}

void kiln_tape_end(kiln_tape *tape) {
    if (--tape->depth == 0 && current == tape) current = NULL;
}

void kiln_tape_release(kiln_tape *tape) {
    if (!tape || --tape->references) return;
    for (size_t i = 0; i < tape->count; i++) {
        const kiln_entry *entry = tape->entries[i];
        kiln_release(entry->value);
        for (size_t k = 0; k < entry->source_count; k++) kiln_release(entry->sources[k]);
        if (entry->free_attributes) entry->free_attributes(entry->attributes);
    }
    kiln_arena_free(&tape->arena);
    free((void *)tape->entries);
    free(tape->table);
    free(tape);
}

kiln_tape *kiln_tape_current(void) { return current; }

kiln_tape *kiln_tape_pause(void) {
    kiln_tape *paused = current;
    current = NULL;
    return paused;
}

void kiln_tape_resume(kiln_tape *paused) { current = paused; }

/* The address of a node, which is even; or an odd number for a composite. */
static uint64_t own_key(const kiln_tensor *tensor) {
    if (tensor->composite) return 2 * tensor->composite->serial + 1;
    kiln_graph_lock();
    uint64_t key = (uintptr_t)tensor->node;
    kiln_graph_unlock();
    return key;
}

static uint64_t key_of(kiln_tensor *tensor) {
    if (tensor && !tensor->composite) tensor = kiln_trace_resolve(tensor);
    return tensor ? own_key(tensor) : 0;
}

bool kiln_is_same_value(kiln_tensor *a, kiln_tensor *b) { return key_of(a) == key_of(b); }

static size_t *slot_for(const kiln_tape *tape, uint64_t key) {
    kiln_hash hash = {0};
    kiln_hash_word(&hash, key);
    for (size_t at = hash.low;; at++) {
        size_t *slot = &tape->table[at % tape->table_size];
        if (!*slot || own_key(tape->entries[*slot - 1]->value) == key) return slot;
    }
}

static size_t link_to(const kiln_tape *tape, kiln_tensor *tensor) {
    return tape && tape->table && tensor ? *slot_for(tape, key_of(tensor)) : 0;
}

size_t kiln_link_to(kiln_tensor *tensor) { return link_to(current, tensor); }

const kiln_entry *kiln_entry_of(kiln_tensor *tensor) {
    size_t link = link_to(current, tensor);
    return link ? current->entries[link - 1] : NULL;
}

bool kiln_any_traced(kiln_tensor *const *tensors, size_t count) {
    for (size_t i = 0; current && i < count; i++)
        if (link_to(current, tensors[i])) return true;
    return false;
}

kiln_status kiln_check_untraced(kiln_tensor *tensor) {
    if (!kiln_entry_of(tensor)) return KILN_OK;
    return kiln_fail(KILN_E_ARGUMENT,
                     "grad: the function cannot read the values of a tensor that depends on its "
                     "arguments, since no gradient could follow them: return the tensor instead");
}

static bool grow_table(kiln_tape *tape) {
    size_t size = 4 * tape->count + 64, *table = kiln_allocate(size, sizeof *table);
    if (!table) return false;
    free(tape->table);
    tape->table = table;
    tape->table_size = size;
    for (size_t i = 0; i < tape->count; i++)
        if (tape->entries[i]->value) *slot_for(tape, own_key(tape->entries[i]->value)) = i + 1;
    return true;
}

/* Gives the entry names of its own, which belong to the current scope so far. */
static bool copy_names(kiln_tape *tape, kiln_entry *entry) {
    kiln_tensor **sources = kiln_arena_zeroed(&tape->arena, entry->source_count, sizeof(void *));
    size_t *links = kiln_arena_zeroed(&tape->arena, entry->source_count, sizeof *links);
    if (!sources || !links) return false;
    for (size_t k = 0; k < entry->source_count; k++) {
        links[k] = link_to(tape, entry->sources[k]);
        sources[k] =
            links[k] ? tape->entries[links[k] - 1]->value : kiln_graph_alias(entry->sources[k]);
        if (entry->sources[k] && !sources[k]) return false;
    }
    entry->sources = sources;
    entry->links = links;
    entry->replaces = link_to(tape, entry->value);
    return !entry->value || (entry->value = kiln_graph_alias(entry->value));
}

kiln_status kiln_tape_append(kiln_tape *tape, kiln_entry entry) {
    if ((2 * tape->count >= tape->table_size && !grow_table(tape)) ||
        !KILN_RESERVE(tape->entries, tape->capacity, tape->count + 1) ||
        (entry.attributes && !(entry.attributes = kiln_arena_copy(&tape->arena, entry.attributes,
                                                                  entry.attribute_bytes))))
        return KILN_E_NOMEM;
    kiln_scope scope = kiln_scope_open();
    const kiln_entry *own =
        copy_names(tape, &entry) ? kiln_arena_copy(&tape->arena, &entry, sizeof entry) : NULL;
    if (own) {
        for (size_t k = 0; k < own->source_count; k++) kiln_retain(own->sources[k]);
        tape->entries[tape->count++] = own;
        if (kiln_retain(own->value)) *slot_for(tape, own_key(own->value)) = tape->count;
    }
    kiln_scope_close(scope);
    return own ? KILN_OK : kiln_earlier_failure();
}

kiln_tensor *kiln_record(kiln_entry entry) {
    if (!entry.value || !kiln_any_traced(entry.sources, entry.source_count)) return entry.value;
    return kiln_tape_append(current, entry) == KILN_OK ? entry.value : NULL;
}

kiln_tensor *kiln_distinct(kiln_tensor *x) {
    if (!x) return NULL;
    if (x->composite) {
        kiln_tensor *same = kiln_composite_alias(x);
        if (same) same->composite->serial = kiln_new_serial();
        return same;
    }
    kiln_tape *paused = kiln_tape_pause();
    kiln_operation same = {KILN_NODE_RESHAPE, .dtype = x->dtype, .device = x->device,
                           .source_count = 1};
    x = kiln_graph_append(same, &x->shape, &x, NULL);
    kiln_tape_resume(paused);
    return x;
}

/* What comes back from a mesh may be the very node that went there, whose entry has to stay. */
kiln_tensor *kiln_record_move(kiln_tensor *moved, kiln_tensor *x) {
    if (!moved || !kiln_entry_of(x)) return moved;
    kiln_scope scope = kiln_scope_open();
    kiln_entry move = {KILN_NODE_TRANSFER, .value = kiln_distinct(moved), &x, 1};
    return kiln_scope_return(scope, kiln_record(move));
}
