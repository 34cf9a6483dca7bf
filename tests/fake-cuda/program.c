// A CUDA program that takes its steps from its arguments, and at its end prints the first and last of x.
// x has 64 numbers, which start as 0, 1, 2 and so on.
#define _GNU_SOURCE
#include "cuda.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static Launch *launch_by = cuLaunchKernel;
static Module *module;
static int is_library;
static unsigned *x;
static void *stream;

static unsigned *numbers(size_t bytes) {
    unsigned *memory;
    cuMemAlloc_v2(&memory, bytes);
    for (int i = 0; i < 64; i++) memory[i] = i;
    return memory;
}

// The text is wiped afterwards, as that of a program that compiles at run time may be.
static void load(void) {
    static char text[1 << 16];
    FILE *file = fopen(PTX_FILE, "r");
    fread(text, 1, sizeof text - 1, file), fclose(file);
    is_library ? cuLibraryLoadData(&module, text, 0, 0, 0, 0, 0, 0) : cuModuleLoadData(&module, text);
    memset(text, 0, sizeof text);
}

static Function *find(const char *name) {
    Function *function;
    (is_library ? cuLibraryGetKernel : cuModuleGetFunction)(&function, module, name);
    return function;
}

static void *variable(const char *name) {
    void *address;
    return cuModuleGetGlobal_v2(&address, &(size_t){0}, module, name), address;
}

static void launch(const char *name, void *first, void *second) {
    launch_by(find(name), 2, 1, 1, 32, 1, 1, 0, stream, (void *[]){first, second}, NULL);
}

static void *add_often(void *own) {
    for (unsigned i = 0; i < 100; i++) launch("add", &own, &(unsigned){1});
    return NULL;
}

static void say(void *text) { puts(text); }

// A graph that runs `add 1`, a child with `scale` and a host node, and `add 2`, made in another order than that.
static void graph(const char *change) {
    Graph *child, *whole, *executable;
    Node *first, *middle, *last, *inner;
    unsigned amount = 2;
    KernelNode add = {find("add"), {2, 1, 1}, {32, 1, 1}, 0, (void *[]){&x, &amount}}, scale = add;
    scale.function = find("scale");
    cuGraphCreate(&child, 0), cuGraphCreate(&whole, 0);
    cuGraphAddKernelNode_v2(&inner, child, NULL, 0, &scale);
    cuGraphAddHostNode(&middle, child, &inner, 1, &(HostNode){say, "host node"});
    cuGraphAddKernelNode_v2(&last, whole, NULL, 0, &add), amount = 1;
    cuGraphAddKernelNode_v2(&first, whole, NULL, 0, &add);
    cuGraphAddChildGraphNode(&middle, whole, &first, 1, child);
    cuGraphAddDependencies(whole, &middle, &last, 1);
    if (!strcmp(change, "conditional")) cuGraphAddNode(&inner, whole, NULL, 0, &(int){CONDITIONAL_NODE});
    cuGraphInstantiateWithFlags(&executable, whole, 0), amount = 10;
    if (!strcmp(change, "node")) cuGraphExecKernelNodeSetParams_v2(executable, first, &add);
    if (strstr(change, "disabled")) cuGraphNodeSetEnabled(executable, first, 0);
    if (!strcmp(change, "disabled-updated")) cuGraphExecUpdate_v2(executable, whole, NULL);
    cuGraphAddKernelNode_v2(&inner, !strcmp(change, "whole") ? whole : child, NULL, 0, &add);
    if (!strcmp(change, "child")) cuGraphExecChildGraphNodeSetParams(executable, middle, child);
    if (!strcmp(change, "whole")) cuGraphAddDependencies(whole, &last, &inner, 1);
    if (!strcmp(change, "whole")) cuGraphExecUpdate_v2(executable, whole, NULL);
    cuGraphDestroy(whole), cuGraphDestroy(child);
    cuGraphLaunch(executable, NULL);
}

static void choose_route(const char *route) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    typeof(cuGetProcAddress_v2) *look_up = dlsym(driver, "cuGetProcAddress_v2");
    look_up("cuGetProcAddress", (void **)&look_up, 13000, 0, NULL);
    if (!strcmp(route, "dlsym")) launch_by = dlsym(driver, "cuLaunchKernel");
    if (!strcmp(route, "default")) launch_by = dlsym(RTLD_DEFAULT, "cuLaunchKernel");
    if (!strcmp(route, "next")) launch_by = dlsym(RTLD_NEXT, "cuLaunchKernel");
    if (!strcmp(route, "proc")) look_up("cuLaunchKernel", (void **)&launch_by, 13000, 0, NULL);
    if (!strcmp(route, "per-thread")) look_up("cuLaunchKernel", (void **)&launch_by, 13000, 2, NULL);
    if (!strcmp(route, "library")) is_library = 1, load();
}

#define STEP(name) if (!strcmp(step, name))

static void take_step(char *step, const char *value) {
    unsigned number = atoi(value);
    STEP("route") choose_route(value);
    STEP("reload") cuModuleUnload(module), load();
    STEP("factor") *(unsigned *)variable("factor") = number;
    STEP("set") x[0] = number;
    STEP("size") x = numbers((size_t)number << 20);
    STEP("shrink") cuMemFree_v2(x), x = numbers(256);
    STEP("stripes") for (int mebibyte = 1; mebibyte < 19; mebibyte++) x[mebibyte << 18] = mebibyte;
    STEP("add") launch("add", &x, &number);
    STEP("add_one") launch("add_one", &x, NULL);
    STEP("scale") launch("scale", &x, NULL);
    STEP("fault") launch("add_one", &(void *){(void *)8}, NULL);
    STEP("unmask") launch("unmask", &x, &(size_t){~(size_t)numbers(256)});
    STEP("pick") launch("pick", &(void *){numbers(256)}, &x);
    STEP("from_one") launch("from_one", &(void *){x - 1}, &(void *){numbers(2 << 20) - 1});
    STEP("graph") graph(value);
    STEP("unpack") {
        char packed[9] = {5};
        launch("unpack", (memcpy(packed + 1, &x, 8), packed), NULL);
    }
    STEP("gather") {
        unsigned **rows = (unsigned **)numbers(256);
        rows[0] = x, rows[1] = numbers(256), rows[2] = numbers(2 << 20);
        *(unsigned **)variable("remote") = numbers(256);
        launch("gather", &rows, NULL);
    }
    STEP("extended") {
        Function *function;
        void *block[] = {x, (void *)7}, *extra[] = {(void *)1, block, (void *)2, &(size_t){12}, NULL};
        Config config = {{2, 1, 1}, {32, 1, 1}, 96, NULL, &(Attribute){4, 0, {2, 1, 1}}, 1};
        cuKernelGetFunction(&function, find("add"));
        cuLaunchKernelEx(&config, function, NULL, extra);
    }
    STEP("wait") {
        launch("wait_for_host", &x, NULL);
        *(volatile unsigned *)x = 1;
    }
    STEP("capture") {
        Graph *captured, *executable;
        cuStreamBeginCapture_v2(stream = &captured, 0);
        launch("add", &x, &number);
        stream = NULL;
        launch("add_one", &x, NULL);
        printf("capture %d\n", cuStreamEndCapture(&captured, &captured));
        cuGraphInstantiateWithFlags(&executable, captured, 0);
        for (int i = 0; i < 3; i++) cuGraphLaunch(executable, NULL);
    }
    STEP("threads") {
        pthread_t threads[4];
        find("add");
        for (int i = 0; i < 4; i++) pthread_create(threads + i, NULL, add_often, numbers(256));
        for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    }
    // The child takes the remaining steps first, and then the parent does.
    STEP("fork") if (fork()) wait(NULL);
    STEP("close") {
        for (int file = 3; file < 64; file++) close(file);
        for (int file = 3; file < 64; file++) dup(1);
        clearenv();
    }
    STEP("kill-parent") {
        pid_t parent = getppid();
        for (kill(parent, number); number == SIGKILL && getppid() == parent;) usleep(1000);
    }
    STEP("pause") sleep(10);
    STEP("raise") raise(number);
    STEP("exit") _exit(number);
}

int main(int count, char **words) {
    setbuf(stdout, NULL);
    x = numbers(256), load();
    for (int i = 1; i < count; i++) {
        char *step = strsep(words + i, "=");
        take_step(step, words[i] ?: "");
    }
    int status = cuCtxSynchronize();
    printf("status %d, x is %u to %u\n", status, x[0], x[63]);
}
