/* run_images KERNEL.so IMAGE...: what qemu runs, for kernels of another architecture. */
#include "image.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

int main(int count, char **arguments) {
    void *library = count > 1 ? dlopen(arguments[1], RTLD_NOW) : NULL;
    image_entry entry = library ? (image_entry)dlsym(library, "kiln_main") : NULL;
    if (!entry) return 2;
    for (int i = 2; i < count; i++) {
        int file = open(arguments[i], O_RDWR);
        size_t bytes = (size_t)lseek(file, 0, SEEK_END);
        launch_image *image = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (image == MAP_FAILED || run_image(image, entry)) return 1;
    }
    return 0;
}
