/* The shape of a launch, as `Config` has it, and the driver's form of that. */

enum { CU_COOPERATIVE = 2, CU_CLUSTER_DIMENSION = 4, CU_DEPENDENT = 6, CU_PRIORITY = 8, CU_CARVEOUT = 14 };
typedef struct { int id, padding; uint32_t value[16]; } CuAttribute;

typedef struct {
  unsigned grid[3], block[3], shared;
  void* stream;
  CuAttribute* attributes;
  unsigned count;
} CuLaunch;

typedef struct {
  unsigned grid[3], block[3], shared;
  unsigned cluster[3]; /* zeros if none was given */
  bool has_shared, has_stream, dependent, has_priority;
  int device;      /* -1: where the arrays are */
  int cooperative; /* -1: as the kernel needs */
  int carveout;    /* -1: none */
  int priority;
  void* stream;
} Shape;

static const Shape NO_SHAPE = {.device = -1, .cooperative = -1, .carveout = -1, .stream = DEFAULT_STREAM};

/* What a kernel, and the device that it is on, add to a shape. */
typedef struct {
  unsigned cluster[3]; /* that it was compiled for */
  int grid_sync, can_wait, has_carveout;
} Traits;

static inline bool is_cooperative(const Shape* shape, const Traits* traits) {
  return shape->cooperative < 0 ? traits->grid_sync : shape->cooperative;
}

/* With `special_facts`, those of limits.py's `Shape`. A product wraps only where an axis is
 * past its own limit. */
static inline void plain_facts(const Shape* shape, int device, long long* facts) {
  for (int axis = 0; axis < 3; axis++) {
    facts[FACT_grid_x + axis] = shape->grid[axis];
    facts[FACT_block_x + axis] = shape->block[axis];
  }
  facts[FACT_threads] = shape->block[0] * shape->block[1] * shape->block[2];
  facts[FACT_shared] = shape->has_shared ? (long long)shape->shared : -1;
  facts[FACT_device] = shape->device < 0 ? device : shape->device;
}

/* Of clusters, and for `CudaKernel.shapes_like`. False if the launch has neither them nor a
 * cooperative grid, and so passes every check of these. */
static inline bool special_facts(const Shape* shape, const Traits* traits, long long* facts) {
  const unsigned* cluster = shape->cluster[0] ? shape->cluster : traits->cluster;
  if (!(facts[FACT_cooperative] = is_cooperative(shape, traits)) && !cluster[0]) return false;
  facts[FACT_uneven] = false;
  for (int axis = 0; axis < 3; axis++) {
    facts[FACT_cluster_x + axis] = cluster[axis];
    if (cluster[axis] && shape->grid[axis] % cluster[axis]) facts[FACT_uneven] = true;
  }
  facts[FACT_cluster_blocks] = cluster[0] * cluster[1] * cluster[2];
  facts[FACT_blocks] = (long long)((uint64_t)shape->grid[0] * shape->grid[1] * shape->grid[2]);
  return true;
}

static void add_attribute(CuLaunch* config, int id, const unsigned* values, int count) {
  CuAttribute* attribute = &config->attributes[config->count++];
  *attribute = (CuAttribute){id};
  memcpy(attribute->value, values, count * sizeof *values);
}

/* As `CudaKernel._extended`. `config` has room for every attribute. */
enum { MOST_ATTRIBUTES = 5 };
static inline void add_attributes(const Shape* shape, const Traits* traits, CuLaunch* config) {
  static const unsigned on = 1;
  if (shape->cluster[0]) add_attribute(config, CU_CLUSTER_DIMENSION, shape->cluster, 3);
  if (is_cooperative(shape, traits)) add_attribute(config, CU_COOPERATIVE, &on, 1);
  if (shape->dependent && traits->can_wait) add_attribute(config, CU_DEPENDENT, &on, 1);
  if (shape->carveout >= 0 && traits->has_carveout)
    add_attribute(config, CU_CARVEOUT, (const unsigned*)&shape->carveout, 1);
  if (shape->has_priority) add_attribute(config, CU_PRIORITY, (const unsigned*)&shape->priority, 1);
}
