// A stand-in for libcuda.so.1 with one GPU, for the tests of `offload record`. It has what the shim, a replay and
// `program.c` call. Device memory is host memory, and a kernel is the native function of its name in `kernels.c`.
#define _GNU_SOURCE
#include "cuda.h"
#include "kernels.c"
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define COUNT(array) (sizeof array / sizeof *array)

// ---- The device

static int context, sticky_error;
static atomic_int running;
static void *captured_stream;
static Graph *capture;
static int is_capture_spoilt;

int cuInit(void) { return 0; }
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGet(int *device) { return *device = 0, 0; }
int cuCtxGetDevice(int *device) { return *device = 0, 0; }
int cuDeviceGetName(char *name) { return strcpy(name, "Stand-in"), 0; }
int cuDeviceGetPCIBusId(char *name) { return strcpy(name, "0000:1A:00.0"), 0; }
int cuDevicePrimaryCtxRetain(void **found) { return *found = &context, 0; }
int cuStreamGetCtx(void *stream, void **found) { return *found = &context, 0; }
int cuCtxSetCurrent(void) { return 0; }
int cuStreamQuery(void) { return running ? NOT_READY : sticky_error; }
int cuStreamIsCapturing(void *stream, int *status) { return *status = capture && stream == captured_stream, 0; }

int cuGetErrorName(int status, const char **name) {
    return *name = "CUDA_ERROR_ILLEGAL_ADDRESS", status != ILLEGAL_ADDRESS;
}

int cuDeviceGetAttribute(int *value, unsigned attribute) {
    static const int values[128] = {
        [1] = 1024, 1024, 1024, 64, 0x7fffffff, 65535, 65535, 49152, [10] = 32, [16] = 4, [33] = 0x1a, [39] = 2048,
        [75] = 9, [97] = 232448, [102] = 1, [120] = 1,
    };
    return *value = attribute < COUNT(values) ? values[attribute] : 0, 0;
}

int cuStreamSynchronize(void) {
    while (running) usleep(1000);
    return sticky_error;
}

int cuCtxSynchronize(void) {
    is_capture_spoilt |= capture != NULL;
    return cuStreamSynchronize();
}

// ---- Memory

static struct {
    char *start;
    size_t bytes;
} allocations[64], freed;
static atomic_int allocation_count;

int cuMemAddressReserve(void **address, size_t bytes, size_t alignment, void *hint) {
    *address = mmap(hint, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return *address == MAP_FAILED;
}

int cuMemMap(char *address, size_t bytes) {
    int index = allocation_count++;
    allocations[index].start = address, allocations[index].bytes = bytes;
    return mprotect(address, bytes, PROT_READ | PROT_WRITE);
}

// Far from the host's own mappings, as a GPU's addresses mostly are.
int cuMemAlloc_v2(void *address, size_t bytes) {
    // A smaller allocation takes the start of the one that was freed last, whose rest stays unreadable.
    if (bytes < freed.bytes) {
        *(char **)address = freed.start, freed.start += bytes, freed.bytes -= bytes;
        return cuMemMap(*(char **)address, bytes), 0;
    }
    char *hint = (char *)0x300000000000 + ((size_t)allocation_count << 36);
    return cuMemAddressReserve(address, bytes, 0, hint) || cuMemMap(*(char **)address, bytes);
}

int cuMemGetAddressRange_v2(char **start, size_t *bytes, char *address) {
    for (int i = 0; i < allocation_count; i++)
        if ((size_t)(address - allocations[i].start) < allocations[i].bytes)
            return *start = allocations[i].start, *bytes = allocations[i].bytes, 0;
    return NOT_FOUND;
}

int cuMemGetAllocationGranularity(size_t *bytes) { return *bytes = 2 << 20, 0; }
int cuMemAddressFree(void *address, size_t bytes) { return munmap(address, bytes); }
int cuMemCreate(void) { return 0; }
int cuMemRelease(void) { return 0; }
int cuMemSetAccess(void) { return 0; }
int cuMemUnmap(void) { return 0; }

int cuMemFree_v2(void *address) {
    for (int i = 0; i < allocation_count; i++)
        if (allocations[i].start == address && allocations[i].bytes) freed = allocations[i], allocations[i].bytes = 0;
    return 0;
}

int cuMemcpyAsync(void *to, void *from, size_t bytes) {
    if ((char *)from < freed.start + freed.bytes && (char *)from + bytes > freed.start) return INVALID_VALUE;
    return memcpy(to, from, bytes), sticky_error;
}

int cuMemcpyHtoD_v2(void *to, void *from, size_t bytes) { return cuMemcpyAsync(to, from, bytes); }
int cuMemcpyDtoH_v2(void *to, void *from, size_t bytes) { return cuMemcpyAsync(to, from, bytes); }
int cuMemcpyDtoDAsync_v2(void *to, void *from, size_t bytes) { return cuMemcpyAsync(to, from, bytes); }

// ---- Code

static const struct Code {
    const char *name;
    void *function;
    size_t sizes[2];
} CODES[] = {
    {"add", add, {8, 4}},  {"add_one", add_one, {8}}, {"scale", scale, {8}},
    {"gather", gather, {8}}, {"unpack", unpack, {9}},   {"unmask", unmask, {8, 8}},
    {"pick", pick, {8, 8}},  {"from_one", from_one, {8, 8}},
    {"wait_for_host", wait_for_host, {8}},
};

// Also a library's kernel, which then has a function as its twin.
struct Function {
    const struct Code *code;
    Module *owner;
    Function *twin;
};

// Also a library. Handles are given out in turn, so those of an unloaded module come back with other meanings.
struct Module {
    Function functions[COUNT(CODES)], twins[COUNT(CODES)];
    size_t function_count;
    int is_loaded;
};
static Module modules[4], module_of_library;

int cuModuleLoadData(Module **module, const char *image) {
    for (*module = modules; (*module)->is_loaded; ++*module) {
    }
    **module = (Module){.is_loaded = 1};
    return !strstr(image, ".entry");
}

int cuModuleLoadDataEx(Module **module, const char *image) { return cuModuleLoadData(module, image); }
int cuModuleUnload(Module *module) { return module->is_loaded = 0; }

int cuLibraryLoadData(Module **library, const char *image, void *a, void *b, unsigned c, void *d, void *e, unsigned f) {
    return cuModuleLoadData(library, image);
}

int cuModuleGetFunction(Function **function, Module *module, const char *name) {
    for (*function = module->functions; *function < module->functions + module->function_count; ++*function)
        if (!strcmp((*function)->code->name, name)) return 0;
    for (const struct Code *code = CODES; code < CODES + COUNT(CODES); code++)
        if (!strcmp(code->name, name)) return **function = (Function){code, module}, module->function_count++, 0;
    return NOT_FOUND;
}

int cuLibraryGetKernel(Function **kernel, Module *library, const char *name) {
    if (cuModuleGetFunction(kernel, library, name)) return NOT_FOUND;
    (*kernel)->twin = library->twins + (*kernel - library->functions);
    *(*kernel)->twin = (Function){(*kernel)->code, &module_of_library};
    return 0;
}

int cuFuncGetName(const char **name, Function *f) { return f->twin ? INVALID_HANDLE : (*name = f->code->name, 0); }
int cuFuncGetModule(Module **module, Function *f) { return f->twin ? INVALID_HANDLE : (*module = f->owner, 0); }
int cuKernelGetName(const char **name, Function *k) { return cuFuncGetName(name, k->twin); }
int cuKernelGetLibrary(Module **library, Function *k) { return *library = k->owner, 0; }
int cuKernelGetFunction(Function **function, Function *k) { return *function = k->twin, 0; }
int cuFuncSetAttribute(void) { return 0; }

int cuFuncGetAttribute(int *value, int attribute) {
    enum { MAX_THREADS = 0, REGISTERS = 4, CARVEOUT = 9 };
    return *value = attribute == MAX_THREADS ? 1024 : attribute == REGISTERS ? 8 : -(attribute == CARVEOUT), 0;
}

int cuFuncGetParamInfo(Function *f, size_t index, size_t *offset, size_t *bytes) {
    if (f->twin || index > 1 || !f->code->sizes[index]) return INVALID_VALUE;
    // A real driver, too, may place a parameter of PTX further on than its alignment asks.
    return *offset = f->code->function == unpack ? 48 : 8 * index, *bytes = f->code->sizes[index], 0;
}

int cuModuleGetGlobal_v2(void *address, size_t *bytes, Module *module, const char *name) {
    if (!strcmp(name, "factor")) return *(void **)address = &factor, *bytes = sizeof factor, 0;
    if (!strcmp(name, "remote")) return *(void **)address = &remote, *bytes = sizeof remote, 0;
    return NOT_FOUND;
}

// ---- Launches

enum { MOST_NODES = 16 };

struct Node {
    int type, is_disabled;
    Graph *graph, *child;
    // The node that this one is a copy of.
    Node *source;
    // A bit for each node of the graph that must run first.
    unsigned after;
    KernelNode kernel;
    void *arguments[2], *pointers[2];
    HostNode host;
};

// Also an executable graph. A destroyed node leaves a hole.
struct Graph {
    Node nodes[MOST_NODES];
    unsigned used;
};

#define EACH(node, graph) for (Node *node = (graph)->nodes; node < (graph)->nodes + MOST_NODES; node++) \
    if ((graph)->used & BIT(node, graph))
#define BIT(node, graph) (1u << ((node) - (graph)->nodes))

int cuGraphKernelNodeSetParams_v2(Node *node, const KernelNode *kernel) {
    const size_t *sizes = (kernel->function ?: kernel->kernel)->code->sizes;
    node->kernel = *kernel;
    for (int i = 0; i < 2 && sizes[i]; i++)
        memcpy(node->arguments + i, kernel->parameters ? kernel->parameters[i] : kernel->extra[1] + 8 * i, sizes[i]);
    return 0;
}

static void *wait_in_background(void *flag) {
    wait_for_host(flag);
    running--;
    return NULL;
}

static void run_kernel(Node *node) {
    void *function = (node->kernel.function ?: node->kernel.kernel)->code->function, **words = node->arguments;
    char *start;
    size_t bytes;
    pthread_t thread;
    if (function == wait_for_host) {
        running++;
        pthread_create(&thread, NULL, wait_in_background, words[0]);
        return;
    }
    void *pointer = function == unmask ? (void *)~(size_t)words[1] : words[0];
    if (function == from_one) pointer = (unsigned *)pointer + 1;
    if (function != unpack && cuMemGetAddressRange_v2(&start, &bytes, pointer)) sticky_error = ILLEGAL_ADDRESS;
    for (THREAD = 0; THREAD < node->kernel.grid[0] * node->kernel.block[0] && !sticky_error; THREAD++)
        if (function == unpack) unpack(*(struct Packed *)words);
        else ((void (*)(void *, void *))function)(words[0], words[1]);
}

int cuLaunchKernel(Function *f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void *stream, void **parameters, void **extra) {
    KernelNode kernel = {f, {gx, gy, gz}, {bx, by, bz}, shared, parameters, extra};
    Node node = {0}, *added;
    if (capture && stream == captured_stream) {
        cuGraphAddKernelNode_v2(&added, capture, NULL, 0, &kernel);
        return added->after = BIT(added, capture) >> 1, 0;
    }
    return cuGraphKernelNodeSetParams_v2(&node, &kernel), run_kernel(&node), 0;
}

int cuLaunchKernel_ptsz(Function *f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, void *stream, void **parameters, void **extra) {
    return cuLaunchKernel(f, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra);
}

int cuLaunchKernelEx(const Config *c, Function *f, void **parameters, void **extra) {
    const unsigned *g = c->grid, *b = c->block;
    return cuLaunchKernel(f, g[0], g[1], g[2], b[0], b[1], b[2], c->shared, c->stream, parameters, extra);
}

int cuGetProcAddress_v2(const char *name, void **found, int version, unsigned long is_per_thread, int *result) {
    *found = NULL;
    if (!strcmp(name, "cuGetProcAddress")) *found = cuGetProcAddress_v2;
    if (!strcmp(name, "cuLaunchKernel")) *found = is_per_thread ? cuLaunchKernel_ptsz : cuLaunchKernel;
    return 0;
}

// ---- Graphs

int cuGraphCreate(Graph **graph, unsigned flags) { return *graph = calloc(1, sizeof **graph), 0; }
int cuGraphDestroy(Graph *graph) { return memset(graph, 0, sizeof *graph), 0; }
int cuGraphExecDestroy(Graph *graph) { return cuGraphDestroy(graph); }
int cuGraphDestroyNode(Node *node) { return node->graph->used &= ~BIT(node, node->graph), 0; }
int cuGraphNodeGetType(Node *node, int *type) { return *type = node->type, 0; }
int cuGraphChildGraphNodeGetGraph(Node *node, Graph **child) { return *child = node->child, 0; }
int cuStreamBeginCapture_v2(void *stream, int mode) { return captured_stream = stream, cuGraphCreate(&capture, 0); }

int cuStreamEndCapture(void *stream, Graph **graph) {
    return *graph = capture, capture = NULL, is_capture_spoilt ? CAPTURE_INVALIDATED : 0;
}

int cuGraphAddNode(Node **node, Graph *graph, Node **after, size_t count, const int *type) {
    *node = graph->nodes + __builtin_ctz(~graph->used);
    **node = (Node){.type = *type, .graph = graph};
    graph->used |= BIT(*node, graph);
    while (count--) cuGraphAddDependencies(graph, after + count, node, 1);
    return 0;
}

int cuGraphAddDependencies(Graph *graph, Node **from, Node **to, size_t one) {
    return (*to)->after |= BIT(*from, graph), 0;
}

int cuGraphAddKernelNode_v2(Node **node, Graph *graph, Node **after, size_t count, const KernelNode *kernel) {
    cuGraphAddNode(node, graph, after, count, &(int){KERNEL_NODE});
    return cuGraphKernelNodeSetParams_v2(*node, kernel);
}

int cuGraphAddHostNode(Node **node, Graph *graph, Node **after, size_t count, const HostNode *host) {
    return cuGraphAddNode(node, graph, after, count, &(int){HOST_NODE}), (*node)->host = *host, 0;
}

int cuGraphAddChildGraphNode(Node **node, Graph *graph, Node **after, size_t count, Graph *child) {
    cuGraphAddNode(node, graph, after, count, &(int){CHILD_NODE});
    return cuGraphInstantiateWithFlags(&(*node)->child, child, 0);
}

int cuGraphKernelNodeGetParams_v2(Node *node, KernelNode *kernel) {
    node->pointers[0] = node->arguments, node->pointers[1] = node->arguments + 1;
    return *kernel = node->kernel, kernel->parameters = node->pointers, kernel->extra = NULL, 0;
}

int cuGraphGetNodes(Graph *graph, Node **nodes, size_t *count) {
    *count = __builtin_popcount(graph->used);
    EACH(node, graph) if (nodes) *nodes++ = node;
    return 0;
}

int cuGraphGetEdges_v2(Graph *graph, Node **from, Node **to, void *data, size_t *count) {
    *count = 0;
    EACH(first, graph) EACH(second, graph) if (second->after & BIT(first, graph)) {
        if (from) from[*count] = first, to[*count] = second;
        ++*count;
    }
    return 0;
}

int cuGraphExecUpdate_v2(Graph *copy, Graph *graph, void *result) {
    Graph earlier = *copy;
    *copy = *graph;
    EACH(node, copy) {
        node->is_disabled = earlier.nodes[node - copy->nodes].is_disabled;
        node->graph = copy, node->source = graph->nodes + (node - copy->nodes);
        if (node->child) cuGraphInstantiateWithFlags(&node->child, node->child, 0);
    }
    return 0;
}

int cuGraphInstantiateWithFlags(Graph **copy, Graph *graph, unsigned long flags) {
    return cuGraphCreate(copy, 0), cuGraphExecUpdate_v2(*copy, graph, NULL);
}

int cuGraphClone(Graph **copy, Graph *graph) {
    EACH(node, graph) if (node->type == CONDITIONAL_NODE) return NOT_SUPPORTED;
    return cuGraphInstantiateWithFlags(copy, graph, 0);
}

int cuGraphNodeFindInClone(Node **found, Node *source, Graph *copy) {
    EACH(node, copy) if (node->source == source) return *found = node, 0;
    return INVALID_VALUE;
}

int cuGraphExecKernelNodeSetParams_v2(Graph *copy, Node *node, const KernelNode *kernel) {
    return cuGraphNodeFindInClone(&node, node, copy) ?: cuGraphKernelNodeSetParams_v2(node, kernel);
}

int cuGraphExecChildGraphNodeSetParams(Graph *copy, Node *node, Graph *child) {
    return cuGraphNodeFindInClone(&node, node, copy) ?: cuGraphInstantiateWithFlags(&node->child, child, 0);
}

int cuGraphNodeSetEnabled(Graph *copy, Node *node, unsigned is_enabled) {
    return cuGraphNodeFindInClone(&node, node, copy) ?: (node->is_disabled = !is_enabled, 0);
}

int cuGraphLaunch(Graph *graph, void *stream) {
    for (unsigned left = graph->used; left;)
        EACH(node, graph) if (left & BIT(node, graph) && !(node->after & left)) {
            left &= ~BIT(node, graph);
            if (node->type == KERNEL_NODE && !node->is_disabled) run_kernel(node);
            if (node->type == HOST_NODE) node->host.function(node->host.data);
            if (node->type == CHILD_NODE) cuGraphLaunch(node->child, stream);
        }
    return 0;
}
