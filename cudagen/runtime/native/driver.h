// The parts of CUDA's driver API that a launch needs.
//
// They are copied from cuda.h, so that the extension builds without a CUDA toolkit. Python passes
// in the addresses of the driver's functions, so it links to no driver either.
#ifndef CUDAGEN_DRIVER_H
#define CUDAGEN_DRIVER_H

#include <assert.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define DEFAULT_STREAM ((void*)1)  // CU_STREAM_LEGACY

// CUlaunchAttributeID
enum {
  CU_COOPERATIVE = 2,
  CU_CLUSTER_DIMENSION = 4,
  CU_DEPENDENT = 6,  // PROGRAMMATIC_STREAM_SERIALIZATION
  CU_PRIORITY = 8,
  CU_CARVEOUT = 14,  // PREFERRED_SHARED_MEMORY_CARVEOUT
};
enum { MOST_ATTRIBUTES = 5 };  // A launch has each of those at most once.

// CUlaunchAttribute
typedef struct {
  int id, padding;
  uint32_t value[16];
} CuAttribute;
static_assert(sizeof(CuAttribute) == 72 && offsetof(CuAttribute, value) == 8, "CUlaunchAttribute");

// CUlaunchConfig
typedef struct {
  unsigned grid[3], block[3], shared;
  void* stream;
  CuAttribute* attributes;
  unsigned attribute_count;
} CuConfig;
static_assert(sizeof(CuConfig) == 56 && offsetof(CuConfig, shared) == 24 &&
                  offsetof(CuConfig, stream) == 32 && offsetof(CuConfig, attributes) == 40 &&
                  offsetof(CuConfig, attribute_count) == 48,
              "CUlaunchConfig");

// Each function returns a CUresult, which is 0 on success.
typedef int (*CuLaunchKernel)(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                              unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                              void* stream, void** params, void** extra);
typedef int (*CuLaunchKernelEx)(const CuConfig*, void* function, void** params, void** extra);
typedef int (*CuCtxGetCurrent)(void** context);
typedef int (*CuCtxGetDevice)(int* device);
typedef int (*CuCtxPushCurrent)(void* context);
typedef int (*CuCtxPopCurrent)(void** context);
typedef int (*CuStreamGetCtx)(void* stream, void** context);
typedef int (*CuStreamIsCapturing)(void* stream, int* status);
typedef int (*CuGetErrorName)(int status, const char** name);

// Appends an attribute whose value is `count` 32-bit words. `config` must have room for it.
static void add_attribute(CuConfig* config, int id, const void* words, int count) {
  CuAttribute* attribute = &config->attributes[config->attribute_count++];
  *attribute = (CuAttribute){.id = id};
  memcpy(attribute->value, words, count * sizeof(uint32_t));
}

#endif
