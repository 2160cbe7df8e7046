/* Recordings, as CUDA graphs whose nodes form one chain. */
#include "base/memory.h"
#include "drivers/cuda/queue.h"

#include <stdlib.h>

typedef struct graph {
    cu_graph graph; /* owns the nodes, which identify what to update in the instance */
    cu_graph_instance instance;
    cu_node nodes[];
} graph;

static cu_copy_node copy_node(const kiln_transfer *transfer) {
    return (cu_copy_node){.from = {.memory_type = KILN_CU_DEVICE_MEMORY, .device = transfer->from},
                          .to = {.memory_type = KILN_CU_DEVICE_MEMORY, .device = transfer->to},
                          .bytes = transfer->bytes,
                          .height = 1,
                          .depth = 1};
}

static kiln_status add_node(kiln_cuda_queue *queue, graph *built, size_t position,
                            const kiln_command *command) {
    cu_node *node = &built->nodes[position];
    const cu_node *before = position ? node - 1 : NULL;
    if (!command->function) {
        cu_copy_node copy = copy_node(&command->transfer);
        int result = kiln_cuda.cuGraphAddMemcpyNode(node, built->graph, before, before != NULL,
                                                    &copy, queue->context);
        return kiln_cuda_check(result, "record a copy");
    }
    kiln_cuda_call call;
    KILN_TRY(kiln_cuda_prepare_call(queue, command->function, command->launch, &call));
    bool is_programmatic = before && kiln_cuda_waits_for_prior_grid(queue, command->function) &&
                           kiln_cuda_waits_for_prior_grid(queue, command[-1].function);
    int result = kiln_cuda.cuGraphAddKernelNode_v2(node, built->graph, before,
                                                   before && !is_programmatic, &call.node);
    const cu_edge edge = {KILN_CU_PROGRAMMATIC_PORT, .type = KILN_CU_PROGRAMMATIC_EDGE};
    if (is_programmatic && result == 0)
        result = kiln_cuda.cuGraphAddDependencies_v2(built->graph, before, node, &edge, 1);
    return kiln_cuda_check(result, "record a launch");
}

static kiln_status build(kiln_cuda_queue *queue, graph *built, const kiln_command *commands,
                         size_t count) {
    KILN_TRY(kiln_cuda_check(kiln_cuda.cuGraphCreate(&built->graph, 0), "create a graph"));
    for (size_t i = 0; i < count; i++) KILN_TRY(add_node(queue, built, i, &commands[i]));
    return kiln_cuda_check(kiln_cuda.cuGraphInstantiateWithFlags(&built->instance, built->graph, 0),
                           "finish a graph");
}

kiln_status kiln_cuda_record(kiln_queue *handle, const kiln_command *commands, size_t count,
                             kiln_recording **recording) {
    kiln_cuda_queue *queue = kiln_as_cuda(handle);
    cu_context previous;
    KILN_TRY(kiln_cuda_enter(queue, &previous));
    graph *built = kiln_allocate(1, sizeof *built + count * sizeof(cu_node));
    if (!built) return kiln_cuda_leave(queue, previous, KILN_E_NOMEM);
    kiln_status status = build(queue, built, commands, count);
    if (status == KILN_OK)
        *recording = (kiln_recording *)built;
    else
        kiln_cuda_free_recording(handle, (kiln_recording *)built);
    return kiln_cuda_leave(queue, previous, status);
}

static kiln_status update_node(kiln_cuda_queue *queue, cu_graph_instance instance, cu_node node,
                               const kiln_command *command) {
    if (!command->function) {
        cu_copy_node copy = copy_node(&command->transfer);
        int result =
            kiln_cuda.cuGraphExecMemcpyNodeSetParams(instance, node, &copy, queue->context);
        return kiln_cuda_check(result, "change a recorded copy");
    }
    kiln_cuda_call call;
    KILN_TRY(kiln_cuda_prepare_call(queue, command->function, command->launch, &call));
    return kiln_cuda_check(kiln_cuda.cuGraphExecKernelNodeSetParams_v2(instance, node, &call.node),
                           "change a recorded launch");
}

kiln_status kiln_cuda_update_recording(kiln_queue *handle, kiln_recording *recording,
                                       size_t position, const kiln_command *command) {
    kiln_cuda_queue *queue = kiln_as_cuda(handle);
    const graph *built = (graph *)recording;
    cu_context previous;
    KILN_TRY(kiln_cuda_enter(queue, &previous));
    kiln_status status = update_node(queue, built->instance, built->nodes[position], command);
    return kiln_cuda_leave(queue, previous, status);
}

kiln_status kiln_cuda_replay(kiln_queue *handle, kiln_recording *recording) {
    return kiln_cuda_replay_on(handle, recording, (uintptr_t)kiln_as_cuda(handle)->stream);
}

kiln_status kiln_cuda_replay_on(kiln_queue *handle, kiln_recording *recording, uint64_t stream) {
    kiln_cuda_queue *queue = kiln_as_cuda(handle);
    cu_context previous;
    KILN_TRY(kiln_cuda_enter(queue, &previous));
    int result = kiln_cuda.cuGraphLaunch(((graph *)recording)->instance, (cu_stream)stream);
    return kiln_cuda_leave(queue, previous, kiln_cuda_check(result, "replay a graph"));
}

/* CUDA defers destroying a graph that is in flight. */
void kiln_cuda_free_recording(kiln_queue *handle, kiln_recording *recording) {
    kiln_cuda_queue *queue = kiln_as_cuda(handle);
    graph *built = (graph *)recording;
    cu_context previous;
    if (kiln_cuda_enter_quietly(queue, &previous)) {
        if (built->instance) kiln_cuda.cuGraphExecDestroy(built->instance);
        if (built->graph) kiln_cuda.cuGraphDestroy(built->graph);
        kiln_cuda_leave(queue, previous, KILN_OK);
    }
    free(built);
}
