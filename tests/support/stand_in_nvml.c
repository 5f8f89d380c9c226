/* A stand-in for libnvidia-ml. It reads its devices from the file STATE, in NVML's order:
 *   gpu UUID MINOR 0
 *   mig UUID GPU_INSTANCE COMPUTE_INSTANCE    of the GPU above it; "-" is an empty slot
 *   lost - 0 0                                a GPU that has fallen off the bus
 * Each start adds a line to STATE.starts. */
#include <stdio.h>
#include <string.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, DRIVER_NOT_LOADED = 9, GPU_IS_LOST = 15 };
enum { BRAND_NVIDIA = 14, MIG_SLOTS = 7 };

static struct device {
    char kind[8], uuid[96];
    unsigned first, second;
} devices[64];

static int is(const struct device *device, const char *kind) { return !strcmp(device->kind, kind); }

const char *standInVersion(void) { return VERSION; }

int nvmlInitWithFlags(void)
{
    FILE *starts = fopen(STATE ".starts", "a"), *state = fopen(STATE, "r");
    if (starts)
        fputs("start\n", starts), fclose(starts);
    for (struct device *next = devices; state; next++)
        if (fscanf(state, "%7s %95s %u %u", next->kind, next->uuid, &next->first, &next->second) < 4)
            return fclose(state), OK;
    return DRIVER_NOT_LOADED;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct device **found)
{
    for (*found = devices; *(*found)->kind; ++*found)
        if (!is(*found, "mig") && index-- == 0)
            return is(*found, "lost") ? GPU_IS_LOST : OK;
    return NOT_FOUND;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
    struct device *found;
    for (*count = 0; nvmlDeviceGetHandleByIndex_v2(*count, &found) != NOT_FOUND;)
        ++*count;
    return OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(struct device *gpu, unsigned index, struct device **found)
{
    for (*found = gpu + 1; is(*found, "mig"); ++*found)
        if (index-- == 0)
            return strcmp((*found)->uuid, "-") ? OK : NOT_FOUND;
    return NOT_FOUND;
}

int nvmlDeviceGetMaxMigDeviceCount(struct device *gpu, unsigned *count)
{
    *count = MIG_SLOTS;
    return is(gpu + 1, "mig") ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetUUID(struct device *device, char *uuid) { return strcpy(uuid, device->uuid), OK; }
int nvmlDeviceGetMinorNumber(struct device *gpu, unsigned *minor) { return *minor = gpu->first, OK; }
int nvmlDeviceGetGpuInstanceId(struct device *mig, unsigned *id) { return *id = mig->first, OK; }
int nvmlDeviceGetComputeInstanceId(struct device *mig, unsigned *id) { return *id = mig->second, OK; }
int nvmlDeviceGetBrand(void *gpu, int *brand) { return (void)gpu, *brand = BRAND_NVIDIA, OK; }
int nvmlSystemGetCudaDriverVersion(int *version) { return *version = CUDA_VERSION, OK; }

int nvmlDeviceGetCudaComputeCapability(void *gpu, int *major, int *minor)
{
    return (void)gpu, *major = 9, *minor = 0, OK;
}
