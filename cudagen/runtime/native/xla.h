// The handler that XLA calls to run a function within `jax.jit`.
//
// It runs on XLA's threads, without the GIL. Python checked and packed the launch when JAX traced
// it (see `PackedLaunch` in frameworks/jax), so only the addresses of the buffers are missing.
#ifndef CUDAGEN_XLA_H
#define CUDAGEN_XLA_H

#include "objects.h"
#include "driver.h"
#include "specs.h"

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// ---- The parts of XLA's FFI 0.1 that are used here, copied from xla/ffi/api/c_api.h ----
//
// The structs that only XLA makes are cut short after the last field that is read.

enum {
  XLA_EXTENSION_METADATA = 1,
  XLA_COMMAND_BUFFER_COMPATIBLE = 1,
  XLA_ATTRIBUTE_STRING = 4,
  XLA_ERROR_INTERNAL = 13,
};

// clang-format off
typedef struct { size_t size; void* extensions; } XlaHead;
typedef struct { XlaHead head; int major, minor; } XlaVersion;
typedef struct { XlaHead head; const char* message; int code; } XlaErrorArgs;
typedef struct { XlaHead head; void* error; } XlaDestroyArgs;
typedef struct { XlaHead head; void *context, *stream; } XlaStreamArgs;
typedef struct { XlaHead head; int dtype; void* data; } XlaBuffer;
typedef struct { XlaHead head; int64_t count; int* types; XlaBuffer** items; } XlaBuffers;
typedef struct { const char* data; size_t length; } XlaBytes;
typedef struct { XlaHead head; int64_t count; int* types; XlaBytes **names, **values; } XlaAttrs;
typedef struct { size_t size; XlaVersion version; uint32_t traits; } XlaMetadata;
typedef struct { size_t size; int type; void* next; XlaMetadata* metadata; } XlaExtension;
// clang-format on

typedef struct {
  XlaHead head;
  XlaVersion version;
  void* internal;
  void* (*create_error)(XlaErrorArgs*);
  void* describe_error;
  void (*destroy_error)(XlaDestroyArgs*);
  void* register_handler;
  void* (*get_stream)(XlaStreamArgs*);
} XlaApi;

typedef struct {
  XlaHead head;
  const XlaApi* api;
  void* context;
  int stage;
  XlaBuffers operands, results;
  XlaAttrs attributes;
} XlaFrame;

static_assert(sizeof(XlaVersion) == 24 && offsetof(XlaVersion, major) == 16, "XLA_FFI_Api_Version");
static_assert(sizeof(XlaErrorArgs) == 32 && offsetof(XlaErrorArgs, code) == 24,
              "XLA_FFI_Error_Create_Args");
static_assert(sizeof(XlaDestroyArgs) == 24, "XLA_FFI_Error_Destroy_Args");
static_assert(sizeof(XlaStreamArgs) == 32 && offsetof(XlaStreamArgs, stream) == 24,
              "XLA_FFI_Stream_Get_Args");
static_assert(offsetof(XlaBuffer, data) == 24, "XLA_FFI_Buffer");
static_assert(sizeof(XlaBuffers) == 40 && offsetof(XlaBuffers, items) == 32, "XLA_FFI_Args");
static_assert(sizeof(XlaBytes) == 16, "XLA_FFI_ByteSpan");
static_assert(sizeof(XlaAttrs) == 48 && offsetof(XlaAttrs, values) == 40, "XLA_FFI_Attrs");
static_assert(offsetof(XlaMetadata, traits) == 32, "XLA_FFI_Metadata");
static_assert(offsetof(XlaExtension, metadata) == 24, "XLA_FFI_Metadata_Extension");
static_assert(offsetof(XlaApi, create_error) == 48 && offsetof(XlaApi, destroy_error) == 64 &&
                  offsetof(XlaApi, get_stream) == 80,
              "XLA_FFI_Api");
static_assert(offsetof(XlaFrame, operands) == 40 && offsetof(XlaFrame, results) == 80 &&
                  offsetof(XlaFrame, attributes) == 120,
              "XLA_FFI_CallFrame");

// ---- A packed launch, as `bytes(PackedLaunch)` lays it out ----

// The custom call's attributes, which XLA sorts by name. The title starts every error message.
enum { ATTRIBUTE_LAUNCH, ATTRIBUTE_TITLE, ATTRIBUTE_COUNT };

// After this header come an offset for each parameter, the patches, and the packed arguments.
typedef struct {
  uint64_t kernel;  // its id in `offer_to_xla`
  uint32_t grid[3], block[3], shared, cluster[3], cooperative;
  uint32_t alignment;  // the alignment that every buffer must have
  uint32_t param_count, patch_count;
} LaunchHeader;

// Says that a buffer's address must be added to the pointer at `offset`. Buffers are numbered with
// the operands first, and then the results.
typedef struct {
  uint32_t offset, buffer;
} Patch;

static_assert(sizeof(LaunchHeader) == 64 && sizeof(Patch) == 8, "as PackedLaunch packs them");

// ---- The kernels that Python has loaded for XLA ----

// A kernel in one context. It is never freed, since a compiled program may outlive its module.
typedef struct XlaKernel {
  struct XlaKernel* next;
  uint64_t id;
  void *context, *function;
  CuLaunchKernelEx launch;
  CuStreamGetCtx context_of;
  CuCtxPushCurrent push_context;
  CuCtxPopCurrent pop_context;
  CuGetErrorName name_error;
} XlaKernel;

static XlaKernel* xla_kernels;               // the newest first
static PyThread_type_lock xla_kernels_lock;  // guards only the head; a linked node never changes

// Returns the kernel with this id in the context of `stream`, or NULL.
static const XlaKernel* find_kernel(uint64_t id, void* stream) {
  PyThread_acquire_lock(xla_kernels_lock, WAIT_LOCK);
  const XlaKernel* kernel = xla_kernels;
  PyThread_release_lock(xla_kernels_lock);
  void* context = NULL;
  for (; kernel; kernel = kernel->next) {
    if (kernel->id != id) continue;
    if (!context && kernel->context_of(stream, &context)) return NULL;
    if (kernel->context == context) return kernel;
  }
  return NULL;
}

// offer_to_xla(id, context, function, driver_functions): lets the handler launch a loaded kernel.
static PyObject* offer_to_xla(PyObject* module, PyObject* args) {
  XlaKernel given;
  PyObject* functions;
  if (!unpack(args, "KO&O&O", &given.id, to_pointer, &given.context, to_pointer, &given.function,
              &functions) ||
      !unpack(functions, "O&O&O&O&O&", to_pointer, &given.launch, to_pointer, &given.context_of,
              to_pointer, &given.push_context, to_pointer, &given.pop_context, to_pointer,
              &given.name_error))
    return NULL;
  XlaKernel* kernel = malloc(sizeof given);
  if (!kernel) return PyErr_NoMemory();
  *kernel = given;
  PyThread_acquire_lock(xla_kernels_lock, WAIT_LOCK);
  kernel->next = xla_kernels;
  xla_kernels = kernel;
  PyThread_release_lock(xla_kernels_lock);
  Py_RETURN_NONE;
}

// ---- Handling a call ----
//
//   1. Check that the call has a packed launch, and that the launch's tables fit within it.
//   2. Copy it, since other threads may be running the same program.
//   3. Patch the buffers' addresses into the arguments, checking each offset and index.
//   4. Find the kernel in the context of XLA's stream, and launch it on that stream.
//
// The launch is checked at every call because the handler keeps no state, and the bytes may have
// come from JAX's cache on disk. Each function returns NULL, or an error for XLA to report.

static void* make_error(const XlaFrame* frame, const char* message) {
  XlaErrorArgs args = {.head.size = sizeof args, .message = message, .code = XLA_ERROR_INTERNAL};
  return frame->api->create_error(&args);
}

static void* titled_error(const XlaFrame* frame, const char* problem, const char* detail) {
  const XlaBytes* title = frame->attributes.values[ATTRIBUTE_TITLE];
  char message[1024];
  snprintf(message, sizeof message, "%.*s: %s%s", (int)title->length, title->data, problem, detail);
  return make_error(frame, message);
}

static void* malformed_launch(const XlaFrame* frame) {
  return make_error(frame,
                    "cudagen: a compiled program holds a malformed launch; "
                    "clear JAX's compilation cache, and trace the call again");
}

// Returns how many bytes of a packed launch come before its arguments.
static uint64_t arguments_start(const LaunchHeader* header) {
  return sizeof *header + (uint64_t)header->param_count * sizeof(uint32_t) +
         (uint64_t)header->patch_count * sizeof(Patch);
}

// Step 1.
static bool read_header(const XlaAttrs* attributes, LaunchHeader* header) {
  if (attributes->count != ATTRIBUTE_COUNT ||
      attributes->types[ATTRIBUTE_LAUNCH] != XLA_ATTRIBUTE_STRING ||
      attributes->types[ATTRIBUTE_TITLE] != XLA_ATTRIBUTE_STRING)
    return false;
  const XlaBytes* packed = attributes->values[ATTRIBUTE_LAUNCH];
  if (packed->length < sizeof *header) return false;
  memcpy(header, packed->data, sizeof *header);
  return header->alignment > 0 && arguments_start(header) <= packed->length;
}

// Step 3. Completes a copy of a packed launch, and points `params` at its arguments.
static void* patch_launch(const XlaFrame* frame, LaunchHeader* launch, size_t length,
                          void** params) {
  const uint32_t* offsets = (const uint32_t*)(launch + 1);
  const Patch* patches = (const Patch*)(offsets + launch->param_count);
  char* arguments = (char*)launch + arguments_start(launch);
  const uint64_t size = length - arguments_start(launch);

  for (uint32_t i = 0; i < launch->param_count; i++) {
    if (offsets[i] > size) return malformed_launch(frame);
    params[i] = arguments + offsets[i];
  }
  for (const Patch* patch = patches; patch < patches + launch->patch_count; patch++) {
    int64_t result = (int64_t)patch->buffer - frame->operands.count;
    if (result >= frame->results.count || patch->offset + sizeof(void*) > size)
      return malformed_launch(frame);
    const XlaBuffer* buffer =
        result < 0 ? frame->operands.items[patch->buffer] : frame->results.items[result];
    if ((uintptr_t)buffer->data % launch->alignment)
      return titled_error(frame, "an array is less aligned than its contract requires; ",
                          "pass a copy");
    uintptr_t pointer;
    memcpy(&pointer, arguments + patch->offset, sizeof pointer);
    pointer += (uintptr_t)buffer->data;
    memcpy(arguments + patch->offset, &pointer, sizeof pointer);
  }
  return NULL;
}

static int launch_in_context(const XlaKernel* kernel, const LaunchHeader* launch, void* stream,
                             void** params) {
  CuAttribute attributes[MOST_ATTRIBUTES];
  CuConfig config = {.shared = launch->shared, .stream = stream, .attributes = attributes};
  memcpy(config.grid, launch->grid, sizeof config.grid);
  memcpy(config.block, launch->block, sizeof config.block);
  if (launch->cluster[0]) add_attribute(&config, CU_CLUSTER_DIMENSION, launch->cluster, 3);
  if (launch->cooperative) add_attribute(&config, CU_COOPERATIVE, &launch->cooperative, 1);

  int status = kernel->push_context(kernel->context);
  if (status) return status;
  status = kernel->launch(&config, kernel->function, params, NULL);
  void* popped;
  kernel->pop_context(&popped);
  return status;
}

// Steps 3 and 4.
static void* run_launch(const XlaFrame* frame, LaunchHeader* launch, size_t length, void** params) {
  XlaStreamArgs place = {.head.size = sizeof place, .context = frame->context};
  void* error = frame->api->get_stream(&place);
  if (error) {
    XlaDestroyArgs args = {.head.size = sizeof args, .error = error};
    frame->api->destroy_error(&args);
    return titled_error(frame, "its arrays are not on an NVIDIA GPU; ",
                        "move them with jax.device_put");
  }
  error = patch_launch(frame, launch, length, params);
  if (error) return error;

  const XlaKernel* kernel = find_kernel(launch->kernel, place.stream);
  if (!kernel)
    return titled_error(
        frame, "it is not loaded on this GPU; ",
        "trace the call in this process, with this GPU's kind as JAX's default device");
  int status = launch_in_context(kernel, launch, place.stream, params);
  if (!status) return NULL;
  const char* name = NULL;
  kernel->name_error(status, &name);
  return titled_error(frame, "its launch failed with ", name ? name : "an unknown error");
}

static void* xla_handler(XlaFrame* frame) {
  const XlaExtension* extension = frame->head.extensions;
  if (extension && extension->type == XLA_EXTENSION_METADATA) {  // XLA only wants the metadata.
    extension->metadata->version = (XlaVersion){.head.size = sizeof(XlaVersion), .minor = 1};
    extension->metadata->traits = XLA_COMMAND_BUFFER_COMPATIBLE;
    return NULL;
  }
  LaunchHeader header;
  if (!read_header(&frame->attributes, &header)) return malformed_launch(frame);

  // Step 2. One allocation holds the pointers to the parameters, and then the copy.
  const XlaBytes* packed = frame->attributes.values[ATTRIBUTE_LAUNCH];
  void** params = malloc(header.param_count * sizeof(void*) + packed->length);
  if (!params) return titled_error(frame, "the host's memory is full", "");
  LaunchHeader* copy = memcpy(params + header.param_count, packed->data, packed->length);
  void* error = run_launch(frame, copy, packed->length, params);
  free(params);
  return error;
}

static bool add_xla_handler(PyObject* module) {
  xla_kernels_lock = PyThread_allocate_lock();
  PyObject* capsule =
      xla_kernels_lock ? PyCapsule_New((void*)xla_handler, NULL, NULL) : PyErr_NoMemory();
  bool added = capsule && !PyModule_AddObjectRef(module, "xla_handler", capsule);
  Py_XDECREF(capsule);
  return added;
}

#endif
