// The library routines, for routines.rs.
#define OFFLOW_EVERY_ROUTINE
#include "offlow_algebra.h"

using namespace offlow::algebra;

extern "C" int offlow_call_with_gpu(const offlow_runtime* runtime, const offlow_call* call) { return perform<gpu>(runtime, call); }
extern "C" int offlow_call_with_emulator(const offlow_runtime* runtime, const offlow_call* call) { return perform<emulator>(runtime, call); }
