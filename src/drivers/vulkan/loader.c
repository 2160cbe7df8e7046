/* The Vulkan loader, the one instance, and its physical devices. */
#include "drivers/vulkan/vulkan.h"

#include <dlfcn.h>

enum { MAX_DEVICES = 64, MAX_FAMILIES = 16 };

kiln_vk_api kiln_vk;

static struct {
    const char *problem;
    int generation, count;
    VkInstance instance;
    VkPhysicalDevice devices[MAX_DEVICES];
} found;

int kiln_vk_family(VkPhysicalDevice physical, uint32_t *timestamp_bits) {
    VkQueueFamilyProperties families[MAX_FAMILIES];
    uint32_t count = MAX_FAMILIES;
    kiln_vk.vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
    for (uint32_t i = 0; i < count; i++) {
        *timestamp_bits = families[i].timestampValidBits;
        if (families[i].queueFlags & VK_QUEUE_COMPUTE_BIT) return (int)i;
    }
    return -1;
}

static void list_devices(void) {
    static const VkPhysicalDeviceType fastest_first[] = {
        VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
        VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU, VK_PHYSICAL_DEVICE_TYPE_OTHER,
        VK_PHYSICAL_DEVICE_TYPE_CPU};
    VkPhysicalDevice all[MAX_DEVICES];
    uint32_t count = MAX_DEVICES, timestamp_bits;
    if (kiln_vk.vkEnumeratePhysicalDevices(found.instance, &count, all) < 0) return;
    for (size_t type = 0; type < KILN_LENGTH(fastest_first); type++)
        for (uint32_t i = 0; i < count; i++) {
            VkPhysicalDeviceProperties about;
            kiln_vk.vkGetPhysicalDeviceProperties(all[i], &about);
            if (about.deviceType == fastest_first[type] && about.apiVersion >= VK_API_VERSION_1_1 &&
                kiln_vk_family(all[i], &timestamp_bits) >= 0)
                found.devices[found.count++] = all[i];
        }
}

static void start(void) {
    static const char *const names[] = {
#define KILN_VK_FUNCTION(name) #name,
#include "drivers/vulkan/functions.def"
#undef KILN_VK_FUNCTION
    };
    found.generation = kiln_fork_generation();
    void *library = dlopen("libvulkan.so.1", RTLD_NOW);
    if (!library || kiln_bind_symbols(dlsym, library, names, KILN_LENGTH(names), &kiln_vk)) {
        found.problem = "no loader for Vulkan 1.1 (libvulkan.so.1) was found: install libvulkan1";
        return;
    }
    VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Kiln",
                                     .apiVersion = VK_API_VERSION_1_2};
    VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                 .pApplicationInfo = &application};
    PFN_vkCreateInstance create =
        (PFN_vkCreateInstance)kiln_vk.vkGetInstanceProcAddr(NULL, "vkCreateInstance");
    if (create(&info, NULL, &found.instance) == VK_SUCCESS) list_devices();
    if (!found.count)
        found.problem =
            "no driver offers a device for Vulkan 1.1: install your GPU's, or mesa-vulkan-drivers";
}

kiln_status kiln_vk_count(int *devices) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    if (found.problem) return kiln_fail(KILN_E_UNAVAILABLE, "vulkan: %s", found.problem);
    KILN_TRY(kiln_check_not_forked("vulkan", found.generation));
    *devices = found.count;
    return kiln_count_virtual_devices(devices);
}

VkPhysicalDevice kiln_vk_physical_device(int index, int *generation) {
    *generation = found.generation;
    return found.devices[index % found.count];
}

/* VkCooperativeMatrixPropertiesKHR, which headers from before mid-2023 lack. */
typedef struct matrix_properties {
    VkStructureType type;
    void *next;
    uint32_t m, n, k, a_type, b_type, c_type, result_type, saturates, scope;
} matrix_properties;

bool kiln_vk_has_matrices(VkPhysicalDevice physical) {
    enum { MAX_FORMS = 128, FORM_STRUCTURE = 1000506001, FLOAT16 = 0, FLOAT32 = 1, SUBGROUP = 3 };
    typedef VkResult (*lister)(VkPhysicalDevice, uint32_t *, matrix_properties *);
    lister list = (lister)kiln_vk.vkGetInstanceProcAddr(
        found.instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    matrix_properties forms[MAX_FORMS];
    for (int i = 0; i < MAX_FORMS; i++)
        forms[i] = (matrix_properties){(VkStructureType)FORM_STRUCTURE};
    uint32_t count = MAX_FORMS;
    if (!list || list(physical, &count, forms) < 0) return false;
    for (const matrix_properties *form = forms; form < forms + count; form++)
        if (form->m == 16 && form->n == 16 && form->k == 16 && form->a_type == FLOAT16 &&
            form->b_type == FLOAT16 && form->c_type == FLOAT32 && form->result_type == FLOAT32 &&
            form->scope == SUBGROUP)
            return true;
    return false;
}
