// The part of the CUDA driver's interface that the stand-in has. Names and layouts are those of NVIDIA's `cuda.h`.
#include <stddef.h>

enum { INVALID_VALUE = 1, INVALID_HANDLE = 400, NOT_FOUND = 500, NOT_READY = 600, ILLEGAL_ADDRESS = 700 };
enum { NOT_SUPPORTED = 801, CAPTURE_INVALIDATED = 901 };
enum { KERNEL_NODE = 0, HOST_NODE = 3, CHILD_NODE = 4, CONDITIONAL_NODE = 13 };

typedef struct Module Module;
typedef struct Function Function;
typedef struct Graph Graph;
typedef struct Node Node;

typedef struct {
    unsigned id, padding, value[16];
} Attribute;

typedef struct {
    unsigned grid[3], block[3], shared;
    void *stream;
    Attribute *attributes;
    unsigned attribute_count;
} Config;

typedef struct {
    Function *function;
    unsigned grid[3], block[3], shared;
    void **parameters, **extra;
    Function *kernel;
    void *context;
} KernelNode;

typedef struct {
    void (*function)(void *);
    void *data;
} HostNode;

typedef int Launch(Function *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned shared,
                   void *stream, void **parameters, void **extra);
Launch cuLaunchKernel, cuLaunchKernel_ptsz;
int cuLaunchKernelEx(const Config *, Function *, void **parameters, void **extra);
int cuGetProcAddress_v2(const char *name, void **found, int version, unsigned long flags, int *result);
int cuCtxSynchronize(void);
int cuMemAlloc_v2(void *address, size_t bytes);
int cuMemFree_v2(void *address);
int cuModuleLoadData(Module **, const char *image);
int cuModuleUnload(Module *);
int cuModuleGetFunction(Function **, Module *, const char *name);
int cuModuleGetGlobal_v2(void *address, size_t *bytes, Module *, const char *name);
int cuLibraryLoadData(Module **, const char *image, void *, void *, unsigned, void *, void *, unsigned);
int cuLibraryGetKernel(Function **, Module *, const char *name);
int cuKernelGetFunction(Function **, Function *kernel);
int cuStreamBeginCapture_v2(void *stream, int mode);
int cuStreamEndCapture(void *stream, Graph **);
int cuGraphCreate(Graph **, unsigned flags);
int cuGraphDestroy(Graph *);
int cuGraphAddKernelNode_v2(Node **, Graph *, Node **after, size_t count, const KernelNode *);
int cuGraphAddHostNode(Node **, Graph *, Node **after, size_t count, const HostNode *);
int cuGraphAddChildGraphNode(Node **, Graph *, Node **after, size_t count, Graph *child);
int cuGraphAddNode(Node **, Graph *, Node **after, size_t count, const int *type);
int cuGraphAddDependencies(Graph *, Node **from, Node **to, size_t count);
int cuGraphInstantiateWithFlags(Graph **, Graph *, unsigned long flags);
int cuGraphExecKernelNodeSetParams_v2(Graph *, Node *, const KernelNode *);
int cuGraphExecChildGraphNodeSetParams(Graph *, Node *, Graph *child);
int cuGraphExecUpdate_v2(Graph *, Graph *, void *result);
int cuGraphNodeSetEnabled(Graph *, Node *, unsigned is_enabled);
int cuGraphLaunch(Graph *, void *stream);
