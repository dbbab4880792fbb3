/* What blocks.c offers to the routines for products and attention. It is built once for them all. */

#include "runtime.h"
#include "vectors.h"

enum {
    ROWS = 6,            /* of a tile */
    FEW = 4,             /* rows or lines that a thin product takes together */
    LONGEST_SIDE = 1024, /* of a block that is transposed */
};

/* Element `[o][i]` is at `outer[o] + inner[i]` bytes in the source. It goes to row `row[o]`, or else
 * `o`. Rows are `pitch` apart, each WIDTH of a row is `panel` after the one before, and zeros fill a
 * row's last vector. */
typedef struct {
    REAL *to;
    i64 pitch, panel;
    Source source;
    const i64 *outer, *inner;
    i64 outers, inners;
    const i32 *row;
} Block;

/* C[i][j] is, or `adds`, the sum over k of A[i][k] B[k][j], for up to ROWS rows and WIDTH columns.
 * B has whole vectors in rows that are `pitch` apart. The tables hold offsets in bytes; without
 * `c_column`, the columns of C are neighbours. */
typedef struct {
    const char *a;
    const REAL *b;
    char *c;
    const i64 *a_row, *a_depth, *c_row, *c_column;
    i64 pitch, rows, columns, depth, adds;
} Tile;

/* `out[r]` is `x[r]` times the matrix. The rows of `x` and `out` are `x_pitch` and `out_pitch` apart.
 * The matrix has `lines` runs of `length` neighbouring elements, which start at the offsets `line`. */
typedef struct {
    const REAL *x;
    REAL *out;
    i64 rows, x_pitch, out_pitch;
    Source matrix;
    const i64 *line;
    i64 lines, length;
} Thin;

typedef struct {
    void (*pack)(const Block *);
    void (*tile)(const Tile *);
    void (*dots)(const Thin *);
    void (*add_lines)(const Thin *);
    /* For operands whose words hold two bf16 each. NULL if the processor cannot multiply those. */
    void (*tile_of_pairs)(const Tile *);
} Blocks;
