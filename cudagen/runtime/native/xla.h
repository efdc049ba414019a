/* The handler that XLA calls for a function within jax.jit. It runs on XLA's threads,
 * without the GIL, and starts the launch that frameworks/jax/launches.py has packed. */

#include <stdio.h>

/* ---- The parts of XLA's FFI, version 0.1, that are used here ---- */

#define XLA_HEAD size_t size; void* extensions
enum { XLA_METADATA = 1, XLA_COMMAND_BUFFER_COMPATIBLE = 1, XLA_INTERNAL = 13 };

typedef struct { XLA_HEAD; int major, minor; } XlaVersion;
typedef struct { XLA_HEAD; const char* message; int code; } XlaErrorArgs;
typedef struct { XLA_HEAD; void* error; } XlaDestroyArgs;
typedef struct { XLA_HEAD; void *context, *stream; } XlaStreamArgs;
typedef struct { XLA_HEAD; int dtype; void* data; } XlaBuffer;
typedef struct { XLA_HEAD; int64_t count; int* types; XlaBuffer** items; } XlaBuffers;
typedef struct { const char* data; size_t length; } XlaBytes;
typedef struct { XLA_HEAD; int64_t count; int* types; XlaBytes **names, **values; } XlaAttributes;
typedef struct { size_t size; XlaVersion version; uint32_t traits; } XlaMetadata;
typedef struct { size_t size; int type; void* next; XlaMetadata* metadata; } XlaExtension;

typedef struct {
  XLA_HEAD;
  XlaVersion version;
  void* internal;
  void* (*create_error)(XlaErrorArgs*);
  void* describe_error;
  void (*destroy_error)(XlaDestroyArgs*);
  void* register_handler;
  void* (*get_stream)(XlaStreamArgs*);
} XlaApi;

typedef struct {
  XLA_HEAD;
  const XlaApi* api;
  void* context;
  int stage;
  XlaBuffers operands, results;
  XlaAttributes attributes; /* by name: "launch", and "title" */
} XlaFrame;

/* ---- A packed launch ---- */

/* After it come `params` offsets, `pointers` patches, and the arguments' bytes. */
typedef struct {
  uint64_t kernel;
  uint32_t grid[3], block[3], shared, cluster[3], cooperative, alignment, params, pointers;
} XlaLaunch;

typedef struct { uint32_t offset, buffer; } Patch;

/* A kernel in one context. A compiled program may outlive all else, so none is freed. */
typedef struct Offered {
  struct Offered* next;
  uint64_t kernel;
  void *context, *function;
  int (*launch)(const CuLaunch*, void*, void**, void**);
  int (*context_of)(void*, void**);
  int (*push_context)(void*);
  int (*pop_context)(void**);
  int (*name_error)(int, const char**);
} Offered;

static Offered* offered; /* the newest first */
static PyThread_type_lock offering;

static const Offered* find_offered(uint64_t kernel, void* stream) {
  PyThread_acquire_lock(offering, WAIT_LOCK);
  const Offered* each = offered;
  PyThread_release_lock(offering);
  void* context = NULL;
  for (; each; each = each->next)
    if (each->kernel == kernel && (context || !each->context_of(stream, &context)) &&
        each->context == context)
      break;
  return each;
}

static void* xla_error(const XlaFrame* frame, const char* problem, const char* detail) {
  const XlaBytes* title = frame->attributes.values[1];
  char message[1024];
  snprintf(message, sizeof message, "%.*s: %s%s", (int)title->length, title->data, problem, detail);
  return frame->api->create_error(&(XlaErrorArgs){sizeof(XlaErrorArgs), NULL, message, XLA_INTERNAL});
}

/* False if a buffer is less aligned than the contract was told. */
static bool patch_pointers(const XlaFrame* frame, const XlaLaunch* launch, const Patch* patches, char* data) {
  for (const Patch* patch = patches; patch < patches + launch->pointers; patch++) {
    int64_t result = (int64_t)patch->buffer - frame->operands.count;
    void* address = (result < 0 ? frame->operands.items[patch->buffer] : frame->results.items[result])->data;
    if ((uintptr_t)address % launch->alignment) return false;
    memcpy(data + patch->offset, &address, sizeof address);
  }
  return true;
}

static int start_for_xla(const XlaLaunch* launch, const Offered* kernel, void* stream, void** params) {
  CuAttribute attributes[2];
  CuLaunch config = {.shared = launch->shared, .stream = stream, .attributes = attributes};
  memcpy(config.grid, launch->grid, sizeof config.grid);
  memcpy(config.block, launch->block, sizeof config.block);
  if (launch->cluster[0]) add_attribute(&config, CU_CLUSTER_DIMENSION, launch->cluster, 3);
  if (launch->cooperative) add_attribute(&config, CU_COOPERATIVE, &launch->cooperative, 1);
  void* left;
  int status = kernel->push_context(kernel->context);
  if (status) return status;
  status = kernel->launch(&config, kernel->function, params, NULL);
  kernel->pop_context(&left);
  return status;
}

/* `launch` is a copy that may be written, and `params` has room for its pointers. */
static void* launch_for_xla(const XlaFrame* frame, XlaLaunch* launch, void** params) {
  XlaStreamArgs place = {sizeof place, NULL, frame->context};
  void* no_stream = frame->api->get_stream(&place);
  if (no_stream) {
    frame->api->destroy_error(&(XlaDestroyArgs){sizeof(XlaDestroyArgs), NULL, no_stream});
    return xla_error(frame, "its arrays are not on an NVIDIA GPU; ", "move them with jax.device_put");
  }
  const Offered* kernel = find_offered(launch->kernel, place.stream);
  if (!kernel)
    return xla_error(frame, "it is not loaded on this GPU; ", "trace the call in this process, with "
                     "this GPU's kind as JAX's default device");
  const uint32_t* offsets = (uint32_t*)(launch + 1);
  const Patch* patches = (Patch*)(offsets + launch->params);
  char* data = (char*)(patches + launch->pointers);
  if (!patch_pointers(frame, launch, patches, data))
    return xla_error(frame, "an array is less aligned than its contract requires; ", "pass a copy");
  for (uint32_t i = 0; i < launch->params; i++) params[i] = data + offsets[i];
  const char* name = "an unknown error";
  int status = start_for_xla(launch, kernel, place.stream, params);
  if (status) kernel->name_error(status, &name);
  return status ? xla_error(frame, "its launch failed with ", name ? name : "an unknown error") : NULL;
}

static void* xla_handler(XlaFrame* frame) {
  const XlaExtension* extension = frame->extensions;
  if (extension && extension->type == XLA_METADATA) {
    extension->metadata->version = (XlaVersion){sizeof(XlaVersion), NULL, 0, 1};
    extension->metadata->traits = XLA_COMMAND_BUFFER_COMPATIBLE;
    return NULL;
  }
  const XlaBytes* packed = frame->attributes.values[0];
  XlaLaunch head;
  memcpy(&head, packed->data, sizeof head);
  void** params = malloc(head.params * sizeof(void*) + packed->length);
  if (!params) return xla_error(frame, "the host's memory is full", "");
  void* error = launch_for_xla(frame, memcpy(params + head.params, packed->data, packed->length), params);
  free(params);
  return error;
}

/* offer_to_xla(kernel, context, function, driver_functions) */
static PyObject* offer_to_xla(PyObject* module, PyObject* args) {
  Offered row;
  if (!PyArg_ParseTuple(args, "KO&O&(O&O&O&O&O&)", &row.kernel, read_address, &row.context,
                        read_address, &row.function, read_address, &row.launch, read_address,
                        &row.context_of, read_address, &row.push_context, read_address,
                        &row.pop_context, read_address, &row.name_error))
    return NULL;
  Offered* kept = malloc(sizeof row);
  if (!kept) return PyErr_NoMemory();
  PyThread_acquire_lock(offering, WAIT_LOCK);
  row.next = offered;
  offered = memcpy(kept, &row, sizeof row);
  PyThread_release_lock(offering);
  Py_RETURN_NONE;
}

static bool add_xla_handler(PyObject* module) {
  PyObject* capsule = PyCapsule_New((void*)xla_handler, NULL, NULL);
  bool added = capsule && !PyModule_AddObjectRef(module, "xla_handler", capsule);
  Py_XDECREF(capsule);
  if (added && !(offering = PyThread_allocate_lock())) PyErr_NoMemory();
  return added && offering;
}
