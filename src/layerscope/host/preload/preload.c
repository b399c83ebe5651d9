// The library that `layerscope record` preloads. It switches Arm NN's profiling on, and keeps it from
// aborting the program or holding it up. Build it with `python tools/build_preload.py`.
//
// It replaces only functions of Arm NN, so it does nothing in any other program. It names no C library,
// and so loads beside all of them. The imports are weak, because an old shell has no `dlsym`.

typedef __SIZE_TYPE__ size_t;
struct pollfd { int fd; short events, revents; };
struct place { const char *file; void *base; const char *symbol; void *address; };

#define IMPORT __attribute__((weak))
IMPORT void *dlopen(const char *, int), *dlsym(void *, const char *);
IMPORT int dladdr(const void *, struct place *), poll(struct pollfd *, unsigned long, int), getpid(void);
IMPORT int socket(int, int, int), bind(int, const void *, unsigned), connect(int, const void *, unsigned);
IMPORT int close(int), memcmp(const void *, const void *, size_t), snprintf(char *, size_t, const char *, ...);
IMPORT long send(int, const void *, size_t, int), recv(int, void *, size_t, int);
IMPORT size_t strlen(const char *);
IMPORT char *getcwd(char *, size_t);

enum { AF_UNIX = 1, SOCK_DGRAM = 2, SOCK_CLOEXEC = 0x80000, MSG_DONTWAIT = 0x40, MSG_NOSIGNAL = 0x4000 };
enum { POLLIN = 1, POLLOUT = 4, POLLRDHUP = 0x2000, RTLD_LAZY = 1, RTLD_NOLOAD = 4 };
#define RTLD_NEXT ((void *)-1)

enum { QUEUE_LIMIT = 16384 };  // packets of 4 KiB, so 64 MiB
enum { SERVICE_SIZE = 4096, LARGEST_PID = 1 << 22 };  // upper bounds
enum { STEP_MS = 10, LAST_SAMPLE_MS = 100, STALL_MS = 1000, HANDSHAKE_MS = 3000 };

// Arm NN's ExternalProfilingOptions, with the strings of libstdc++.
struct string { const char *data; size_t length; char small[16]; };
struct options {
    _Bool enabled, timeline;
    struct string outgoing_file, incoming_file;
    _Bool file_only;
    unsigned period;
    struct string format;
};
// The start of Arm NN's BufferManager.
struct buffers { void *vtable; unsigned size, count, most; };
static _Bool are_buffers(const struct buffers *it) { return it->size == 4096 && it->count == 5; }

static _Atomic int owner;     // the process that created a runtime last
static _Atomic int queued;    // packets that wait for the send thread
static _Atomic int stopping;  // runtimes that are being destroyed
static _Atomic int told;      // the process that has said why it loses data
#define PER_THREAD static __thread __attribute__((tls_model("initial-exec")))
PER_THREAD char *creating;  // the CreationOptions of the runtime that this thread creates
PER_THREAD int stalled_ms;  // how long the collector has taken nothing from this send thread

// ---- Notes to the collector. notes.py is the other end.

// Returns the first letter of the answer, or 0 if no collector of ours gives one.
static char tell(const char *note, int wait_ms) {
    static const struct { unsigned short family; char name[108]; } to = {AF_UNIX, "\0gatord_namespace.notes"};
    struct pollfd link = {socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), POLLOUT, 0};
    char answer = 0;
    // Binding to no name makes Linux choose one, to which the answer can go.
    if (bind(link.fd, &to, sizeof to.family) == 0 && connect(link.fd, &to, sizeof to) == 0) {
        poll(&link, 1, wait_ms);
        link.events = POLLIN;
        if (send(link.fd, note, strlen(note), MSG_DONTWAIT) > 0) {
            // A signal can end a wait early, so wait in steps.
            for (int ms = 0; ms < wait_ms && poll(&link, 1, STEP_MS) <= 0; ms += STEP_MS) {}
            recv(link.fd, &answer, 1, MSG_DONTWAIT);
        }
    }
    close(link.fd);
    return answer;
}

static void tell_once(const char *note) {
    if (told != getpid()) tell(note, 0);
    told = getpid();
}

// Says whether a ProfilingService came from a parent, by fork. Its buffers lie inside it, and their limit
// tells which process created them.
static _Bool is_inherited(const char *service) {
    for (unsigned at = 0; owner && at < SERVICE_SIZE; at += sizeof(void *)) {
        const struct buffers *buffers = (const struct buffers *)(service + at);
        if (are_buffers(buffers) && ~buffers->most <= LARGEST_PID) return ~buffers->most != (unsigned)getpid();
    }
    return 0;
}

// ---- Finding the functions that we replace.

// PyArmNN and the delegate load Arm NN with RTLD_LOCAL, so look first in the library that holds `inside`.
static void *find(const char *name, const void *inside) {
    struct place place;
    void *library = dladdr(inside, &place) ? dlopen(place.file, RTLD_LAZY | RTLD_NOLOAD) : 0;
    void *found = library ? dlsym(library, name) : 0;
    return found ? found : dlsym(RTLD_NEXT, name);
}

// Remembers the answer for the first Arm NN that a process uses. The vtable tells two copies apart.
struct cache { void *_Atomic function, *_Atomic vtable; };
static void *find_method(struct cache *cache, const char *name, void *self) {
    void *vtable = *(void **)self, *none = 0;
    if (cache->vtable == vtable) return cache->function;
    void *function = find(name, vtable);
    if (__c11_atomic_compare_exchange_strong(&cache->function, &none, function, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
        cache->vtable = vtable;
    return function;
}

#define FUNCTION(name) find(name, __builtin_return_address(0))
#define METHOD(name) ({ static struct cache cache; find_method(&cache, name, self); })
#define REPLACE(name, result, function, parameters) \
    __attribute__((visibility("default"))) result function parameters __asm__(name); \
    result function parameters

// ---- Switching profiling on.

// Their place in CreationOptions differs between releases. Their format is always the short string "binary".
static struct options *find_options(char *creation) {
    for (unsigned at = 0; at <= 24 * sizeof(void *) + 32; at += sizeof(void *)) {
        struct options *options = (struct options *)(creation + at);
        struct string *format = &options->format;
        if (format->data == format->small && format->length == 6 && !memcmp(format->small, "binary", 6))
            return options;
    }
    return 0;
}

// The options are changed only while a runtime is created, so that backends see them too. Threads may
// share them, and so take turns.
static _Atomic int turn;  // the process in which a thread has changed its options
PER_THREAD struct options *changed, original;

static void put_options_back(void) {
    if (!changed) return;
    if (memcmp(changed, &original, sizeof original)) *changed = original;
    changed = 0;
    turn = 0;
}

static void switch_on(struct options *options) {
    for (int ms = 0; ms < 3 * HANDSHAKE_MS; ms += STEP_MS) {
        if (__c11_atomic_exchange(&turn, getpid(), __ATOMIC_SEQ_CST) != getpid()) break;
        poll(0, 0, STEP_MS);
    }
    changed = options;
    original = *options;
    char answer = options->enabled && options->file_only ? tell("file-only", 0) : tell("ready", HANDSHAKE_MS);
    if (answer != 't' && answer != 'c') return;  // timeline, or counters only
    // Write no file that the program would not have written.
    if (!options->enabled) options->file_only = options->outgoing_file.length = options->incoming_file.length = 0;
    options->enabled = 1;
    if (answer == 't') options->timeline = 1;
}

// A runtime creates its buffers first. Profiling is switched on only if their limit could be lifted.
static void lift_limit_and_switch_on(struct buffers *buffers) {
    char *creation = creating;
    creating = 0;
    _Bool is_known = are_buffers(buffers) && buffers->most == 15;
    if (is_known) {
        if (owner != getpid()) queued = 0;
        owner = getpid();
        buffers->most = ~(unsigned)owner;  // about 4 billion
    }
    if (!creation) return;
    struct options *options = is_known ? find_options(creation) : 0;
    if (options) switch_on(options);
    else tell("unknown", 0);
}

#define RUNTIME(release, name) \
    REPLACE(name, void *, runtime_##release, (void *self, char *creation)) { \
        creating = creation; \
        ((void (*)(void *, char *))FUNCTION(name))(self, creation); \
        creating = 0; \
        put_options_back(); \
        return self; \
    }
RUNTIME(old, "_ZN5armnn7RuntimeC1ERKNS_8IRuntime15CreationOptionsE")
RUNTIME(new, "_ZN5armnn11RuntimeImplC1ERKNS_8IRuntime15CreationOptionsE")

// ---- The queue of packets. These classes moved from armnn::profiling to arm::pipe.

#define PACKET "ERSt10unique_ptrINS0_13IPacketBufferESt14default_deleteIS3_EE"
typedef void *method(void *), take(void *, void *), commit(void *, void *, unsigned, _Bool);

#define QUEUE(release, space, constant_space) \
    REPLACE(space "13BufferManagerC1Ejj", void *, buffers_##release, (void *self, unsigned count, unsigned size)) { \
        ((void (*)(void *, unsigned, unsigned))FUNCTION(space "13BufferManagerC1Ejj"))(self, count, size); \
        lift_limit_and_switch_on(self); \
        return self; \
    } \
    REPLACE(space "13BufferManager6Commit" PACKET "jb", void, commit_##release, \
            (void *self, void *packet, unsigned size, _Bool notify)) { \
        if (queued < QUEUE_LIMIT) { \
            queued++; \
            ((commit *)METHOD(space "13BufferManager6Commit" PACKET "jb"))(self, packet, size, notify); \
        } else { \
            ((take *)METHOD(space "13BufferManager7Release" PACKET))(self, packet); \
            tell_once("lost"); \
        } \
    } \
    REPLACE(space "13BufferManager8MarkRead" PACKET, void, sent_##release, (void *self, void *packet)) { \
        ((take *)METHOD(space "13BufferManager8MarkRead" PACKET))(self, packet); \
        queued--; \
    } \
    /* Send the last packet, which Arm NN forgets after an unload and after an asynchronous inference. */ \
    REPLACE(space "18SendTimelinePacketD0Ev", void, last_packet_##release, (void *self)) { \
        ((method *)METHOD(space "18SendTimelinePacket6CommitEv"))(self); \
        ((method *)METHOD(space "18SendTimelinePacketD0Ev"))(self); \
    } \
    /* A forked child would wait forever for the locks and threads of its parent. So it sees profiling off. */ \
    REPLACE(constant_space "16ProfilingService15GetCurrentStateEv", int, state_##release, (void *self)) { \
        if (is_inherited(self)) { \
            tell_once("forked"); \
            return 0; \
        } \
        return ((int (*)(void *))METHOD(constant_space "16ProfilingService15GetCurrentStateEv"))(self); \
    } \
    REPLACE(space "16ProfilingServiceD1Ev", void *, stop_##release, (void *self)) { \
        put_options_back(); /* in case the runtime's constructor has thrown */ \
        stopping++; \
        if (!is_inherited(self)) ((method *)METHOD(space "16ProfilingServiceD1Ev"))(self); \
        stopping--; \
        return self; \
    }
QUEUE(old, "_ZN5armnn9profiling", "_ZNK5armnn9profiling")
QUEUE(new, "_ZN3arm4pipe", "_ZNK3arm4pipe")

// ---- The socket.

#if __SIZEOF_POINTER__ == 8
#define SIZE_T "m"
#else
#define SIZE_T "j"
#endif

// Arm NN drops what does not fit the socket. Only its send thread comes here, so it can wait instead,
// unless the program is waiting for that thread to end and the collector has stalled.
REPLACE("_ZN3arm4pipe5WriteEiPKv" SIZE_T, long, write_packet, (int fd, const void *data, size_t size)) {
    struct pollfd link = {fd, POLLOUT | POLLRDHUP, 0};
    long sent;
    while ((sent = send(fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL)) < 0) {
        if (stopping && stalled_ms >= STALL_MS) {
            tell_once("lost");
            return sent;
        }
        if (poll(&link, 1, STEP_MS) > 0 && link.revents != POLLOUT) return sent;  // the collector has left
        stalled_ms += STEP_MS;
    }
    stalled_ms = 0;
    return sent;
}

// Destroying a runtime waits for this call, which Arm NN makes for a whole second. End it early, but leave
// time for a last sample of the counters. Arm NN 20.08 aborts if the collector has left, or if a signal ends
// the wait, so it is told only that no command came.
REPLACE("_ZN3arm4pipe4PollEP6pollfdmi", int, wait_for_command, (struct pollfd *links, unsigned long count, int ms)) {
    if (!owner || count != 1) return poll(links, count, ms);
    struct pollfd link = {links->fd, POLLIN | POLLRDHUP, 0};
    for (_Bool is_last = 0; !is_last && !link.revents; ms -= LAST_SAMPLE_MS) {
        is_last = stopping || ms <= LAST_SAMPLE_MS;
        poll(&link, 1, LAST_SAMPLE_MS);
    }
    if (link.revents & ~POLLIN) poll(0, 0, LAST_SAMPLE_MS);
    links->revents = link.revents == POLLIN ? POLLIN : 0;
    return links->revents != 0;
}

// A program may end without destroying its runtime. Let the send thread finish while it makes progress.
__attribute__((destructor)) static void finish_sending(void) {
    if (owner != getpid()) return;
    for (int ms = 0, least = queued; queued > 0 && ms < STALL_MS; ms += STEP_MS) {
        if (queued < least) least = queued, ms = 0;
        poll(0, 0, STEP_MS);
    }
    if (queued > 0) tell_once("lost");
}

// ---- The rest.

// Tell the collector which model the parser reads. The result is returned through memory, as C++ does.
struct model { void *words[3]; };

static void tell_model(const char *path) {
    char note[4096], folder[2048] = "";
    // The collector may read the note after we have ended, when it can no longer find our folder.
    if (!path || (*path != '/' && !getcwd(folder, sizeof folder))) return;
    snprintf(note, sizeof note, "model %s/%s", folder, path);
    tell(note, 0);
}

#define PARSER(release, name) \
    REPLACE(name, struct model, read_model_##release, (const char *path)) { \
        tell_model(path); \
        __attribute__((musttail)) return ((struct model (*)(const char *))FUNCTION(name))(path); \
    }
PARSER(old, "_ZN17armnnTfLiteParser12TfLiteParser17LoadModelFromFileEPKc")
PARSER(new, "_ZN17armnnTfLiteParser16TfLiteParserImpl17LoadModelFromFileEPKc")

// AddressSanitizer would end any program in which a preloaded library comes before its own.
REPLACE("__asan_default_options", const char *, sanitizer_options, (void)) { return "verify_asan_link_order=0"; }
