// Catches a missing atomic: a thread reads a place that another wrote, with no barrier between them, and then writes it.
// Threads run one at a time here, so the sum comes out right; on a GPU one of the two updates would be lost.
//
// The compiler's ThreadSanitizer pass puts a call before each access. These functions stand in for its library.
namespace offlow_emulated {
struct Place {
    unsigned long long address, time, writer, stale_reader;
};

// Only recent writes are remembered, which can hide a race but never invent one.
static Place recent_writes[1 << 16];

struct Access {
    Place* place;
    unsigned long long address, thread;
};

OFFLOW_UNWATCHED inline bool holds(const void* start, unsigned long long bytes, const void* at) {
    return (unsigned long long)at - (unsigned long long)start < bytes;
}

// The place is null for the thread's own stack.
OFFLOW_UNWATCHED inline Access access(const void* at) {
    const offlow_emulator& state = offlow_emulator_state;
    if (holds(__builtin_frame_address(0), state.stack_bytes, at)) return {};
    // Every block has its shared memory at the same addresses.
    const bool is_shared = holds(state.shared, state.shared_bytes, at) || holds(state.static_shared, state.static_bytes, at);
    const unsigned long long address = (unsigned long long)at + (is_shared ? state.identity / 1024 << 48 : 0);
    return {recent_writes + (address * 0x9e3779b97f4a7c15ULL >> 48), address, state.identity};
}

OFFLOW_UNWATCHED inline void read(const void* at) {
    const Access now = access(at);
    if (!now.place || now.place->address != now.address || now.place->writer == now.thread) return;
    const unsigned long long apart = now.place->writer ^ now.thread, written = now.place->time;
    const unsigned long long* met = offlow_emulator_state.met;
    const bool is_ordered = written < met[GRID] || (apart < 1024 && written < met[BLOCK]) || (apart < 32 && written < met[WARP]);
    if (!is_ordered) now.place->stale_reader = now.thread;
}

OFFLOW_UNWATCHED inline void write(const void* at) {
    const Access now = access(at);
    if (!now.place) return;
    const bool is_this_launch = now.place->time >= offlow_emulator_state.met[GRID];
    if (is_this_launch && now.place->address == now.address && now.place->stale_reader == now.thread) {
        offlow_emulator_state.loses_update = true;
    }
    *now.place = {now.address, offlow_emulator_state.clock, now.thread, ~0ULL};
}
}

#define OFFLOW_WATCH(size) \
    OFFLOW_UNWATCHED void __tsan_read##size(void* at) { offlow_emulated::read(at); } \
    OFFLOW_UNWATCHED void __tsan_write##size(void* at) { offlow_emulated::write(at); } \
    OFFLOW_UNWATCHED void __tsan_unaligned_read##size(void* at) { offlow_emulated::read(at); } \
    OFFLOW_UNWATCHED void __tsan_unaligned_write##size(void* at) { offlow_emulated::write(at); }

extern "C" {
OFFLOW_WATCH(1) OFFLOW_WATCH(2) OFFLOW_WATCH(4) OFFLOW_WATCH(8) OFFLOW_WATCH(16)
OFFLOW_UNWATCHED void __tsan_read_range(void* at, long) { offlow_emulated::read(at); }
OFFLOW_UNWATCHED void __tsan_write_range(void* at, long) { offlow_emulated::write(at); }
OFFLOW_UNWATCHED void* __tsan_memcpy(void* to, const void* from, __SIZE_TYPE__ bytes) { return __builtin_memcpy(to, from, bytes); }
OFFLOW_UNWATCHED void* __tsan_memmove(void* to, const void* from, __SIZE_TYPE__ bytes) { return __builtin_memmove(to, from, bytes); }
OFFLOW_UNWATCHED void* __tsan_memset(void* to, int byte, __SIZE_TYPE__ bytes) { return __builtin_memset(to, byte, bytes); }
OFFLOW_UNWATCHED long long __tsan_atomic64_fetch_add(long long* at, long long step, int) { return (*at += step) - step; }
OFFLOW_UNWATCHED void __tsan_init() {}
OFFLOW_UNWATCHED void __tsan_func_entry(void*) {}
OFFLOW_UNWATCHED void __tsan_func_exit(void*) {}
OFFLOW_UNWATCHED void __tsan_vptr_update(void*, void*) {}
OFFLOW_UNWATCHED void __tsan_vptr_read(void*) {}
}
