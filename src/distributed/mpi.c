/* Handles are pointers in Open MPI and integers in MPICH, and both are passed as one word. */
#include "distributed/mpi.h"

#include "base/error.h"
#include "distributed/launcher.h"
#include "drivers/vendor.h"

#include <dlfcn.h>

typedef uintptr_t handle;

enum { WORLD, BYTE, FLOAT, DOUBLE, SUM, ERRORS_RETURN, CONSTANTS };
enum { THREAD_SERIALIZED = 2, MAX_MESSAGE_BYTES = 8192 };

static const struct {
    const char *in_open_mpi;
    handle in_mpich;
} known_constants[CONSTANTS] = {
    {"ompi_mpi_comm_world", 0x44000000}, {"ompi_mpi_byte", 0x4c00010d},
    {"ompi_mpi_float", 0x4c00040a},      {"ompi_mpi_double", 0x4c00080b},
    {"ompi_mpi_op_sum", 0x58000003},     {"ompi_mpi_errors_return", 0x54000001}};

static const char *const names[] = {"MPI_Initialized", "MPI_Init_thread",         "MPI_Finalize",
                                    "MPI_Comm_dup",    "MPI_Comm_set_errhandler", "MPI_Comm_rank",
                                    "MPI_Comm_size",   "MPI_Error_string",        "MPI_Allgather",
                                    "MPI_Allgatherv",  "MPI_Alltoallv",           "MPI_Allreduce"};
static struct {
    int (*initialized)(int *);
    int (*init_thread)(int *, char ***, int, int *);
    int (*finalize)(void);
    int (*comm_dup)(handle, handle *);
    int (*set_errhandler)(handle, handle);
    int (*comm_rank)(handle, int *);
    int (*comm_size)(handle, int *);
    int (*error_string)(int, char *, int *);
    int (*allgather)(const void *, int, handle, void *, int, handle, handle);
    int (*allgatherv)(const void *, int, handle, void *, const int *, const int *, handle, handle);
    int (*alltoallv)(const void *, const int *, const int *, handle, void *, const int *,
                     const int *, handle, handle);
    int (*allreduce)(const void *, void *, int, handle, handle, handle);
} mpi;

static handle constants[CONSTANTS], communicator;

static kiln_status check(int result, const char *doing) {
    if (result == 0) return KILN_OK;
    char message[MAX_MESSAGE_BYTES] = "";
    mpi.error_string(result, message, &(int){0});
    return kiln_fail(KILN_E_DEVICE, "mpi: cannot %s: %.500s", doing, message);
}

kiln_status kiln_mpi_start(int *rank, int *size, bool *is_ours) {
    void *library = kiln_launcher_open_mpi();
    if (!library || kiln_bind_symbols(dlsym, library, names, KILN_LENGTH(names), &mpi))
        return kiln_fail(
            KILN_E_UNAVAILABLE,
            "no MPI library was found: install openmpi-bin or mpich, or set KILN_MPI to its path");
    for (int i = 0; i < CONSTANTS; i++) {
        /* A program linked with Open MPI has copy relocations of these objects, and the library
         * uses those copies. */
        void *object = dlsym(library, known_constants[i].in_open_mpi)
                           ? dlsym(RTLD_DEFAULT, known_constants[i].in_open_mpi)
                           : NULL;
        constants[i] = object ? (handle)object : known_constants[i].in_mpich;
    }
    int is_started = 0;
    mpi.initialized(&is_started);
    if (!is_started)
        KILN_TRY(check(mpi.init_thread(NULL, NULL, THREAD_SERIALIZED, &(int){0}), "start"));
    *is_ours = !is_started;
    KILN_TRY(check(mpi.comm_dup(constants[WORLD], &communicator), "create a communicator"));
    mpi.set_errhandler(communicator, constants[ERRORS_RETURN]);
    mpi.comm_rank(communicator, rank);
    mpi.comm_size(communicator, size);
    Dl_info file = {.dli_fname = "that is loaded"};
    dladdr((void *)mpi.initialized, &file);
    return kiln_launcher_check_size(*size, file.dli_fname);
}

void kiln_mpi_finalize(void) { mpi.finalize(); }

kiln_status kiln_mpi_all_gather(const void *own, void *all, int bytes) {
    return check(
        mpi.allgather(own, bytes, constants[BYTE], all, bytes, constants[BYTE], communicator),
        "reach the other ranks");
}

kiln_status kiln_mpi_run(const kiln_collective *collective, int ranks, void *to, const void *from) {
    int counts[2][KILN_MAX_SHARDS], starts[2][KILN_MAX_SHARDS];
    bool sums = collective->kind == KILN_ALL_SUM;
    for (int side = 0; side < 2; side++)
        for (int64_t i = 0, at = 0; i < ranks; i++) {
            int64_t bytes = collective->bytes[side * ranks + i];
            if (at + bytes > INT32_MAX)
                return kiln_fail(KILN_E_LIMIT,
                                 "mpi: %s moves more than the 2 GiB that one call can",
                                 collective->description);
            counts[side][i] = (int)bytes;
            starts[side][i] = (int)at;
            at += sums || (side == 0 && collective->kind == KILN_ALL_GATHER) ? 0 : bytes;
        }
    handle byte = constants[BYTE], real = constants[collective->dtype == KILN_F64 ? DOUBLE : FLOAT];
    int result =
        sums ? mpi.allreduce(from, to, counts[0][0] / (int)kiln_dtype_size(collective->dtype), real,
                             constants[SUM], communicator)
        : collective->kind == KILN_ALL_GATHER
            ? mpi.allgatherv(from, counts[0][0], byte, to, counts[1], starts[1], byte, communicator)
            : mpi.alltoallv(from, counts[0], starts[0], byte, to, counts[1], starts[1], byte,
                            communicator);
    return check(result, "run a collective");
}
