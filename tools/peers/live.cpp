// Runs a network that is built in code on the real Arm NN, for the live tests. It needs no model file.
// usage: live-VERSION [OPTION]...
//   --runs N      inferences after each load (5)
//   --layers N    hidden layers, named hidden0 and so on (4); the layer named wide costs the most
//   --width N     neurons in each (64)
//   --loads N     load, run and unload the network N times (1)
//   --runtimes N  so many runtimes, each on a thread of its own (1)
//   --pause-ms N  sleep after each inference
//   --late        leave the timeline off until the collector activates it
//   --off         no external profiling
//   --async       asynchronous execution (23.08)
//   --allocate-mb N  take and keep so much memory at the start of the tenth inference
//   --leak-kb N   take and keep so much memory at each inference
//   --file        file-only mode, into run.pipe
//   --fork        after each load, fork a child that runs one inference and ends in the usual way
//   --fork-runtime  the same, and the child also creates a runtime of its own
//   --fail-first  first fail to create a runtime, through a backend that throws
//   --abandon     exit without destroying the runtime
// Prints one line for each inference: the runtime's index, then the wall time around the call, in ns.
#include <armnn/ArmNN.hpp>
#include <armnn/BackendRegistry.hpp>
#include <armnn/Version.hpp>
#if ARMNN_MAJOR_VERSION >= 33
#include <armnn/IWorkingMemHandle.hpp>
#endif

#include <dirent.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstring>
#include <list>
#include <map>
#include <set>
#include <string>
#include <thread>
#include <vector>

using namespace armnn;

// Its own header needs others that Debian does not ship. No backend is ever made here.
class armnn::IBackendInternal {};

#ifdef __arm__
// Under qemu on a 64-bit machine, the 32-bit readdir fails on ext4, and Arm NN would find no backend.
extern "C" dirent* readdir(DIR* folder) {
    static dirent entry;
    const dirent64* wide = readdir64(folder);
    if (!wide) return nullptr;
    entry.d_type = wide->d_type;
    std::strcpy(entry.d_name, wide->d_name);
    return &entry;
}
#endif

static std::map<std::string, int> options = {{"--runs", 5},     {"--layers", 4},   {"--width", 64}, {"--loads", 1},
                                             {"--runtimes", 1}, {"--pause-ms", 0}, {"--late", 0},   {"--off", 0},
                                             {"--async", 0},    {"--fork", 0},     {"--abandon", 0}, {"--leak-kb", 0},
                                             {"--allocate-mb", 0}, {"--file", 0}, {"--fail-first", 0},
                                             {"--fork-runtime", 0}};
static const std::set<std::string> flags = {"--late", "--off", "--async", "--fork", "--abandon", "--file",
                                            "--fail-first", "--fork-runtime"};

static void Allocate(size_t bytes) {
    static std::list<std::vector<char>> kept;
    if (bytes) kept.emplace_back(bytes, 1);
}

static TensorInfo Floats(unsigned rows, unsigned columns, bool constant = false) {
    TensorInfo info({rows, columns}, DataType::Float32);
#if ARMNN_MAJOR_VERSION >= 33
    info.SetConstant(constant);
#endif
    return info;
}

static IConnectableLayer* Dense(INetwork& network, IConnectableLayer* from, unsigned size, const std::string& name) {
    const unsigned inputs = from->GetOutputSlot(0).GetTensorInfo().GetShape()[1];
    const std::vector<float> values(inputs * size, 1.0f / inputs);
    const ConstTensor weights(Floats(inputs, size, true), values);
#if ARMNN_MAJOR_VERSION >= 33
    auto* layer = network.AddFullyConnectedLayer(FullyConnectedDescriptor(), name.c_str());
    auto* constant = network.AddConstantLayer(weights, ("Constant:" + name).c_str());
    constant->GetOutputSlot(0).SetTensorInfo(weights.GetInfo());
    constant->GetOutputSlot(0).Connect(layer->GetInputSlot(1));
#else
    auto* layer = network.AddFullyConnectedLayer(FullyConnectedDescriptor(), weights, EmptyOptional(), name.c_str());
#endif
    from->GetOutputSlot(0).Connect(layer->GetInputSlot(0));
    layer->GetOutputSlot(0).SetTensorInfo(Floats(1, size));
    return layer;
}

static NetworkId Load(IRuntime& runtime, unsigned width) {
    auto network = INetwork::Create();
    auto* last = network->AddInputLayer(0, "input");
    last->GetOutputSlot(0).SetTensorInfo(Floats(1, width));
    for (int n = 0; n < options.at("--layers"); ++n) last = Dense(*network, last, width, "hidden" + std::to_string(n));
    last = Dense(*network, last, 8 * width, "wide");
    last->GetOutputSlot(0).Connect(network->AddOutputLayer(0, "output")->GetInputSlot(0));
    auto optimised = Optimize(*network, {"CpuRef"}, runtime.GetDeviceSpec());
    NetworkId id;
#if ARMNN_MAJOR_VERSION >= 33
    std::string error;
    const INetworkProperties properties(options.at("--async"), MemorySource::Undefined, MemorySource::Undefined);
    runtime.LoadNetwork(id, std::move(optimised), error, properties);
#else
    runtime.LoadNetwork(id, std::move(optimised));
#endif
    return id;
}

static void Run(IRuntime* runtime, int index) {
    const unsigned width = options.at("--width");
    std::vector<float> in(width, 1.0f), out(8 * width);
    const InputTensors inputs{{0, ConstTensor(Floats(1, width, true), in.data())}};
    const OutputTensors outputs{{0, Tensor(Floats(1, 8 * width), out.data())}};
    for (int load = 0; load < options.at("--loads"); ++load) {
        const NetworkId id = Load(*runtime, width);
        if (options.at("--fork") || options.at("--fork-runtime")) {
            if (fork() == 0) {
                alarm(60);  // a child that hangs must not outlive its test
                if (options.at("--fork-runtime")) IRuntime::CreateRaw(IRuntime::CreationOptions());
                runtime->EnqueueWorkload(id, inputs, outputs);
                return;
            }
            int status;
            if (wait(&status) < 0 || status) std::abort();
        }
        for (int run = 0; run < options.at("--runs"); ++run) {
            Allocate(options.at("--leak-kb") * size_t{1000} + (run == 9) * options.at("--allocate-mb") * size_t{1000000});
            const auto start = std::chrono::steady_clock::now();
#if ARMNN_MAJOR_VERSION >= 33
            if (options.at("--async")) runtime->Execute(*runtime->CreateWorkingMemHandle(id), inputs, outputs);
            else
#endif
                runtime->EnqueueWorkload(id, inputs, outputs);
            const std::chrono::nanoseconds took = std::chrono::steady_clock::now() - start;
            std::printf("%d %lld\n", index, static_cast<long long>(took.count()));
            std::this_thread::sleep_for(std::chrono::milliseconds(options.at("--pause-ms")));
        }
        if (options.at("--abandon")) std::exit(0);
        runtime->UnloadNetwork(id);
    }
}

static void FailToCreate(const IRuntime::CreationOptions& creation) {
    BackendRegistryInstance().Register("Broken", []() -> BackendRegistry::PointerType { throw 0; });
    try {
        IRuntime::Create(creation);
        std::abort();
    } catch (int) {
        BackendRegistryInstance().Deregister("Broken");
    }
}

int main(int argc, char** argv) {
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    for (int i = 1; i < argc; ++i) {
        const std::string name = argv[i];
        options.at(name) = flags.count(name) ? 1 : std::stoi(argv[++i]);
    }
    IRuntime::CreationOptions creation;
#ifdef BACKENDS
    creation.m_DynamicBackendsPath = BACKENDS;
#endif
    creation.m_ProfilingOptions.m_EnableProfiling = !options.at("--off");
    creation.m_ProfilingOptions.m_TimelineEnabled = !options.at("--off") && !options.at("--late");
    creation.m_ProfilingOptions.m_FileOnly = options.at("--file");
    creation.m_ProfilingOptions.m_OutgoingCaptureFile = options.at("--file") ? "run.pipe" : "";
    if (options.at("--fail-first")) FailToCreate(creation);
    std::vector<IRuntimePtr> runtimes;
    for (int n = 0; n < options.at("--runtimes"); ++n) runtimes.push_back(IRuntime::Create(creation));
    if (creation.m_ProfilingOptions.m_EnableProfiling == bool(options.at("--off"))) {
        std::fputs("somebody changed the options\n", stderr);
        return 1;
    }
    std::vector<std::thread> threads;
    for (size_t n = 1; n < runtimes.size(); ++n) threads.emplace_back(Run, runtimes[n].get(), n);
    Run(runtimes[0].get(), 0);
    for (auto& thread : threads) thread.join();
}
