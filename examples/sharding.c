/* A matmul over two devices, by hand and in one line, and then a tensor-parallel MLP.
 *
 *   ./sharding                      on two logical CPU devices
 *   mpiexec -n 4 ./sharding --mpi   the last two, with a device for each rank */
#include <kiln/kiln.h>

#include <stdio.h>
#include <string.h>

enum { N = 256 };

static kiln_tensor *by_hand(kiln_tensor *x, kiln_tensor *w, kiln_device *pair) {
    kiln_tensor *products[2];
    for (int i = 0; i < 2; i++) {
        kiln_device *device = kiln_mesh_member(pair, i);
        kiln_tensor *half = kiln_slice(w, 1, i * N / 2, (i + 1) * N / 2, 1);
        kiln_tensor *product = kiln_matmul(kiln_to(x, device), kiln_to(half, device));
        products[i] = kiln_to(product, kiln_tensor_device(x));
    }
    return kiln_concat(products, 2, 1);
}

/* The hidden layer is cut over the devices, and never leaves them. */
static kiln_tensor *mlp(kiln_tensor *x, kiln_tensor *up, kiln_tensor *down, kiln_device *mesh) {
    kiln_tensor *hidden = kiln_relu(kiln_matmul(x, kiln_shard(up, mesh, 1)));
    return kiln_matmul(hidden, kiln_shard(down, mesh, 0));
}

static bool check(const char *name, kiln_tensor *found, kiln_tensor *expected) {
    kiln_tensor *errors = kiln_sub(kiln_to(found, kiln_tensor_device(expected)), expected);
    float worst;
    if (kiln_read(kiln_max(kiln_abs(errors), KILN_ALL_AXES, false), &worst, sizeof worst)) {
        fprintf(stderr, "%s: %s\n", name, kiln_last_error()->message);
        return false;
    }
    printf("%s %s one device, by %.1e\n", name, worst < 1e-5 ? "agrees with" : "DIFFERS from",
           worst);
    return worst < 1e-5;
}

int main(int argc, char **argv) {
    bool uses_mpi = argc > 1 && strcmp(argv[1], "--mpi") == 0;
    if (uses_mpi && kiln_distributed_init(NULL) != KILN_OK) {
        fprintf(stderr, "%s\n", kiln_last_error()->message);
        return 1;
    }
    kiln_device *mesh = uses_mpi ? kiln_distributed_mesh() : kiln_device_get("cpu:1,cpu:2");
    kiln_device *home =
        uses_mpi ? kiln_mesh_member(mesh, kiln_distributed_rank()) : kiln_device_get("cpu");

    kiln_seed(0);
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *x = kiln_kaiming_uniform(home, KILN_F32, KILN_SHAPE(N, N), 0);
    kiln_tensor *w = kiln_kaiming_uniform(home, KILN_F32, KILN_SHAPE(N, N), 0);
    kiln_tensor *down = kiln_kaiming_uniform(home, KILN_F32, KILN_SHAPE(N, N), 0);
    kiln_tensor *product = kiln_matmul(x, w);
    bool right = kiln_realize_all((kiln_tensor *[]){x, w, down}, 3) == KILN_OK &&
                 (uses_mpi || check("the split by hand", by_hand(x, w, mesh), product)) &&
                 check("the split in one line", kiln_matmul(x, kiln_shard(w, mesh, 1)), product) &&
                 check("the MLP", mlp(x, w, down, mesh), kiln_matmul(kiln_relu(product), down));
    kiln_scope_close(scope);
    return right ? 0 : 1;
}
