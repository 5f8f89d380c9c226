/* Runs in a container: copies a number to the first GPU and back, through CUDA's driver API. */
#include <dlfcn.h>
#include <stdio.h>

/* Calls a function of libcuda by name, and leaves main with its error if it has one. */
#define CALL(name, ...) \
    do { \
        int (*function)() = (int (*)())dlsym(library, #name); \
        int status = function ? function(__VA_ARGS__) : -1; \
        if (status) \
            return printf("%s: %s %d\n", #name, function ? "error" : "missing", status), 1; \
    } while (0)

int main(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW), *context;
    unsigned long long memory;
    int count, device, sent = 42, received = 0;
    if (!library)
        return puts(dlerror()), 1;
    CALL(cuInit, 0);
    CALL(cuDeviceGetCount, &count);
    CALL(cuDeviceGet, &device, 0);
    CALL(cuDevicePrimaryCtxRetain, &context, device);
    CALL(cuCtxSetCurrent, context);
    CALL(cuMemAlloc_v2, &memory, sizeof sent);
    CALL(cuMemcpyHtoD_v2, memory, &sent, sizeof sent);
    CALL(cuMemcpyDtoH_v2, &received, memory, sizeof received);
    printf("CUDA sees %d GPU, and gave back %d\n", count, received);
    return count != 1 || received != sent;
}
