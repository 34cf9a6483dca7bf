// Ordinary CUDA programs to record. The first argument names one, and each prints a digest of its result.
#include <chrono>
#include <cstdio>
#include <cub/device/device_radix_sort.cuh>
#include <cuda.h>
#include <string>
#include <thread>
#include <vector>

constexpr int N = 1 << 22;

__constant__ unsigned factor;
__device__ unsigned table[256];
__device__ unsigned *remote;

__global__ void scale(unsigned *x) { x[blockIdx.x * 256 + threadIdx.x] *= factor; }
__global__ void mix(unsigned *x, unsigned key) {
    unsigned &own = x[blockIdx.x * 256 + threadIdx.x];
    unsigned spread = (own + blockIdx.x * 256 + threadIdx.x) * 2654435761u;
    own = (spread ^ spread >> 13) * 2246822519u + key;
}
__global__ void through_variables(unsigned *same_as_table) {
    same_as_table[threadIdx.x] += 5;
    __threadfence();
    remote[threadIdx.x] += static_cast<volatile unsigned *>(table)[threadIdx.x];
}
__global__ void through_table(unsigned **rows) { rows[0][threadIdx.x] += rows[1][threadIdx.x] + 1; }
__global__ void sample(cudaTextureObject_t texture, unsigned *x) {
    x[threadIdx.x] = tex1Dfetch<unsigned>(texture, 300 + threadIdx.x);
}
__global__ void wait_for_host(volatile int *flag, unsigned *x) {
    while (!*flag) {
    }
    x[0] = 7;
}
__global__ void stray(unsigned *x) { x[1ull << 36] = 1; }
__global__ void nothing() {}

unsigned *numbers() {
    std::vector<unsigned> host(N);
    for (int i = 0; i < N; i++) host[i] = i * 2246822519u;
    unsigned *x;
    cudaMalloc(&x, N * 4);
    cudaMemcpy(x, host.data(), N * 4, cudaMemcpyHostToDevice);
    return x;
}

// The host node shows whether any node ran twice.
void graph(unsigned *x, bool is_updated) {
    static int host_calls;
    cudaStream_t stream;
    cudaGraph_t child, whole;
    cudaGraphExec_t executable;
    cudaStreamCreate(&stream);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    mix<<<N / 256, 256, 0, stream>>>(x, 1);
    cudaMemsetAsync(x, 9, 4096, stream);
    cudaLaunchHostFunc(stream, [](void *) { host_calls++; }, nullptr);
    scale<<<N / 256, 256, 0, stream>>>(x);
    cudaStreamEndCapture(stream, &child);

    unsigned key = 2;
    void *arguments[] = {&x, &key};
    cudaKernelNodeParams last = {(void *)mix, N / 256, 256, 0, arguments};
    cudaGraphNode_t nodes[2];
    cudaGraphCreate(&whole, 0);
    cudaGraphAddChildGraphNode(nodes, whole, nullptr, 0, child);
    cudaGraphAddKernelNode(nodes + 1, whole, nodes, 1, &last);
    cudaGraphInstantiate(&executable, whole);
    cudaGraphDestroy(child);
    if (!is_updated) cudaGraphDestroy(whole);
    for (key = 3; key < 6; key++) {
        if (is_updated) cudaGraphExecKernelNodeSetParams(executable, nodes[1], &last);
        cudaGraphLaunch(executable, stream);
    }
    cudaStreamSynchronize(stream);
    printf("%d host calls\n", host_calls);
}

int main(int, char **argv) {
    std::string name = argv[1];
    unsigned *x = numbers(), three = 3;
    cudaMemcpyToSymbol(factor, &three, 4);
    if (name == "scale") scale<<<N / 256, 256>>>(x);
    if (name == "graph" || name == "updated-graph") graph(x, name != "graph");
    if (name == "sort") {
        unsigned *keys = numbers();
        void *scratch = nullptr;
        size_t bytes;
        cub::DeviceRadixSort::SortKeys(scratch, bytes, keys, x, N);
        cudaMalloc(&scratch, bytes);
        cub::DeviceRadixSort::SortKeys(scratch, bytes, keys, x, N);
    }
    if (name == "variables") {
        void *address;
        cudaMemcpyToSymbol(remote, &x, sizeof x);
        cudaGetSymbolAddress(&address, table);
        through_variables<<<1, 256>>>((unsigned *)address);
    }
    if (name == "kinds-of-memory") {
        unsigned *pinned, **rows, *managed;
        cudaMallocHost(&pinned, 1024);
        cudaMallocManaged(&managed, 1024);
        cudaMallocAsync(&rows, 16, 0);
        for (int i = 0; i < 256; i++) pinned[i] = i, managed[i] = 3 * i;
        unsigned *host_rows[] = {pinned, managed};
        cudaMemcpy(rows, host_rows, 16, cudaMemcpyHostToDevice);
        through_table<<<1, 256>>>(rows);
        cudaMemcpy(x, pinned, 1024, cudaMemcpyDefault);
    }
    if (name == "texture") {
        cudaResourceDesc resource = {cudaResourceTypeLinear};
        resource.res.linear = {numbers(), cudaCreateChannelDesc<unsigned>(), 4096};
        cudaTextureDesc description = {};
        cudaTextureObject_t texture;
        cudaCreateTextureObject(&texture, &resource, &description, nullptr);
        sample<<<1, 256>>>(texture, x);
    }
    if (name == "wait-for-host") {
        int *flag;
        cudaMallocHost(&flag, 4);
        *flag = 0;
        wait_for_host<<<1, 1>>>(flag, x);
        *static_cast<volatile int *>(flag) = 1;
    }
    if (name == "during-capture") {
        cudaStream_t streams[2];
        cudaGraph_t captured;
        for (auto &stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
        cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal);
        mix<<<1, 256, 0, streams[0]>>>(x, 1);
        std::thread([&] { scale<<<N / 256, 256, 0, streams[1]>>>(x); }).join();
        printf("%s\n", cudaGetErrorName(cudaStreamEndCapture(streams[0], &captured)));
    }
    if (name == "zero-copy") {
        unsigned *pinned;
        cudaMallocHost(&pinned, N * 4);
        cudaMemcpy(pinned, x, N * 4, cudaMemcpyDefault);
        scale<<<N / 256, 256>>>(pinned);
        cudaMemcpy(x, pinned, N * 4, cudaMemcpyDefault);
    }
    if (name == "green-context") {
        CUdevResource all, part;
        CUdevResourceDesc description;
        CUgreenCtx context;
        CUstream stream;
        unsigned parts = 1;
        cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM);
        cuDevSmResourceSplitByCount(&part, &parts, &all, nullptr, 0, 8);
        cuDevResourceGenerateDesc(&description, &part, 1);
        cuGreenCtxCreate(&context, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
        cuGreenCtxStreamCreate(&stream, context, CU_STREAM_NON_BLOCKING, 0);
        cudaDeviceSynchronize();
        scale<<<N / 256, 256, 0, stream>>>(x);
        cudaStreamSynchronize(stream);
    }
    if (name == "no-opt-in") scale<<<N / 256, 256, 60 << 10>>>(x);
    if (name == "fault") stray<<<1, 1>>>(x);
    if (name == "large") {
        cudaMalloc(&x, 64ull * N * 4);
        cudaMemset(x, 0, 64ull * N * 4);
        for (unsigned key : {1, 2}) mix<<<64 * N / 256, 256>>>(x, key);
    }
    if (name == "many") {
        nothing<<<1, 1>>>();
        cudaDeviceSynchronize();
        auto start = std::chrono::steady_clock::now();
        for (int i = 0; i < 100000; i++) nothing<<<1, 1>>>();
        cudaDeviceSynchronize();
        fprintf(stderr, "%f s\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
        scale<<<N / 256, 256>>>(x);
    }
    cudaError_t status = cudaDeviceSynchronize();
    std::vector<unsigned> host(N);
    cudaMemcpy(host.data(), x, N * 4, cudaMemcpyDeviceToHost);
    unsigned digest = 0;
    for (unsigned word : host) digest = digest * 31 + word;
    printf("%s %08x\n", cudaGetErrorName(status), digest);
}
