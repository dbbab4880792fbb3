/* The inner loops of products and attention, which take most of their time to run and to build. */

#if defined(HALVES) && (defined(__AVX512BF16__) || defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC))
#define PAIRS
#endif

#include "blocks.h"
#include "packing.h"
#include "tiles.h"
#include "thin.h"

const Blocks tt_blocks = {
    pack, tile, dots, add_lines,
#ifdef PAIRS
    tile_of_pairs,
#endif
};
