// The shape of a launch: its grid, block and options, as `Config` holds them in Python.
#ifndef CUDAGEN_SHAPE_H
#define CUDAGEN_SHAPE_H

#include "objects.h"
#include "checks.h"
#include "driver.h"

#include <stdbool.h>
#include <stdint.h>

enum { UNSET = -1 };

typedef struct {
  unsigned grid[3], block[3], shared;
  unsigned cluster[3];  // zeros if the caller gave none
  bool has_shared, has_stream, has_priority, dependent;
  int device;       // UNSET: wherever the arrays are
  int cooperative;  // UNSET: only if the kernel needs it
  int carveout;     // UNSET: the driver's default
  int priority;
  void* stream;
} Shape;

static const Shape DEFAULT_SHAPE = {
    .device = UNSET, .cooperative = UNSET, .carveout = UNSET, .stream = DEFAULT_STREAM};

// What a kernel needs of every launch, and which options its GPU and driver offer.
typedef struct {
  unsigned cluster[3];  // the cluster that it was compiled for, or zeros
  bool grid_sync;       // It synchronises its whole grid, so its launches are cooperative.
  bool can_wait;        // It can wait for the kernel before it, so `dependent` applies.
  bool has_carveout;
} Traits;

static inline bool is_cooperative(const Shape* shape, const Traits* traits) {
  return shape->cooperative == UNSET ? traits->grid_sync : shape->cooperative;
}

// ---- Limits. The facts are those of `Shape` in backends/limits.py. ----
//
// A product of three axes can wrap around, but only if one of them fails its own check.

HOT bool grid_and_block_pass(const Checks* checks, const Shape* shape) {
  const unsigned *grid = shape->grid, *block = shape->block;
  return holds(checks, FACT_GRID_X, grid[0]) && holds(checks, FACT_GRID_Y, grid[1]) &&
         holds(checks, FACT_GRID_Z, grid[2]) && holds(checks, FACT_BLOCK_X, block[0]) &&
         holds(checks, FACT_BLOCK_Y, block[1]) && holds(checks, FACT_BLOCK_Z, block[2]) &&
         holds(checks, FACT_THREADS, block[0] * block[1] * block[2]) &&
         holds(checks, FACT_SHARED, shape->has_shared ? (long long)shape->shared : UNSET);
}

// Checks the further limits of a launch that has clusters, or is cooperative.
static bool special_launch_passes(const Checks* checks, const Shape* shape, const Traits* traits) {
  const unsigned *grid = shape->grid,
                 *cluster = shape->cluster[0] ? shape->cluster : traits->cluster;
  bool is_uneven = false;
  for (int axis = 0; axis < 3; axis++) {
    if (!holds(checks, FACT_CLUSTER_X + axis, cluster[axis])) return false;
    if (cluster[axis] && grid[axis] % cluster[axis]) is_uneven = true;
  }
  return grid_and_block_pass(checks, shape) && holds(checks, FACT_UNEVEN, is_uneven) &&
         holds(checks, FACT_CLUSTER_BLOCKS, cluster[0] * cluster[1] * cluster[2]) &&
         holds(checks, FACT_COOPERATIVE, is_cooperative(shape, traits)) &&
         holds(checks, FACT_BLOCKS, (long long)((uint64_t)grid[0] * grid[1] * grid[2]));
}

static inline bool is_special(const Shape* shape, const Traits* traits) {
  return shape->cluster[0] || traits->cluster[0] || is_cooperative(shape, traits);
}

// Adds the attributes that the slow path would. `config` has room for MOST_ATTRIBUTES.
static inline void add_attributes(const Shape* shape, const Traits* traits, CuConfig* config) {
  static const unsigned on = 1;
  if (shape->cluster[0]) add_attribute(config, CU_CLUSTER_DIMENSION, shape->cluster, 3);
  if (is_cooperative(shape, traits)) add_attribute(config, CU_COOPERATIVE, &on, 1);
  if (shape->dependent && traits->can_wait) add_attribute(config, CU_DEPENDENT, &on, 1);
  if (shape->carveout != UNSET && traits->has_carveout)
    add_attribute(config, CU_CARVEOUT, &shape->carveout, 1);
  if (shape->has_priority) add_attribute(config, CU_PRIORITY, &shape->priority, 1);
}

#endif
