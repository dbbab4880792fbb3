/* The products of runtime.c, which includes this once for each REAL. */

#define LANES ((int64_t)(VECTOR_BYTES / sizeof(REAL)))
#define WIDTH (LANES * VECTORS)
#define Vector NAMED(Vector)

typedef REAL Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(REAL)), may_alias));

typedef struct {
    const REAL *a, *panel;
    REAL *c;
    const int64_t *a_row, *a_depth, *c_row, *c_column;
    int64_t rows, columns, depth, dense, adds;
} NAMED(Tile);

/* One tile of C, held in registers. `rows` and `vectors` are constants wherever this is inlined. */
static inline __attribute__((always_inline)) void
NAMED(tile)(const NAMED(Tile) *t, const int rows, const int vectors) {
    Vector sum[ROWS][VECTORS];
    const REAL *row[ROWS];
    _Pragma("GCC unroll 8") for (int i = 0; i < rows; i++) {
        row[i] = t->a + t->a_row[i < t->rows ? i : 0];
        __asm__("" : "+r"(row[i])); /* A register of its own, not one rebuilt at every depth. */
        _Pragma("GCC unroll 8") for (int v = 0; v < vectors; v++) sum[i][v] = (Vector){0};
    }
    const Vector *b = (const Vector *)t->panel;
    _Pragma("GCC unroll 4")
    for (const int64_t *k = t->a_depth, *end = k + t->depth; k < end; k++, b += VECTORS) {
        const int64_t at = *k;
        Vector columns[VECTORS];
        _Pragma("GCC unroll 8") for (int v = 0; v < vectors; v++) columns[v] = b[v];
        _Pragma("GCC unroll 8") for (int i = 0; i < rows; i++) {
            Vector x = row[i][at] - (Vector){0};
            _Pragma("GCC unroll 8") for (int v = 0; v < vectors; v++) {
                Vector next = sum[i][v];
                ADD_PRODUCT(next, x, columns[v]);
                sum[i][v] = next;
            }
        }
    }
    if (t->dense && t->columns == vectors * LANES && t->rows == rows) {
        REAL *c = t->c + t->c_column[0];
        const int64_t *c_row = t->c_row, adds = t->adds;
        _Pragma("GCC unroll 8") for (int i = 0; i < rows; i++) {
            Vector *out = (Vector *)(c + c_row[i]);
            _Pragma("GCC unroll 8") for (int v = 0; v < vectors; v++) {
                if (adds) out[v] += sum[i][v];
                else out[v] = sum[i][v];
            }
        }
        return;
    }
    REAL spilled[ROWS][WIDTH];
    _Pragma("GCC unroll 8") for (int i = 0; i < rows; i++)
        _Pragma("GCC unroll 8") for (int v = 0; v < vectors; v++)
            ((Vector *)spilled[i])[v] = sum[i][v];
    for (int64_t j = 0; j < t->columns; j++) {
        REAL *c = t->c + t->c_column[j];
        for (int64_t i = 0; i < t->rows; i++)
            c[t->c_row[i]] = t->adds ? c[t->c_row[i]] + spilled[i][j] : spilled[i][j];
    }
}

static __attribute__((noinline)) void NAMED(any_tile)(const NAMED(Tile) *t) {
    if (t->columns <= LANES) NAMED(tile)(t, ROWS, 1);
    else if (VECTORS > 2 && t->columns <= 2 * LANES) NAMED(tile)(t, ROWS, 2);
    else if (t->rows <= 2) NAMED(tile)(t, 2, VECTORS);
    else if (t->rows <= 4) NAMED(tile)(t, 4, VECTORS);
    else NAMED(tile)(t, ROWS, VECTORS);
}

/* Up to WIDTH columns of B, side by side at each depth, with zeros to fill the width. */
static void NAMED(pack_panel)(REAL *restrict panel, const REAL *b, const int64_t *b_depth,
                              const int64_t *b_column, int64_t depth, int64_t columns, int dense) {
    if (dense && columns == WIDTH) {
        for (int64_t k = 0; k < depth; k++)
            _Pragma("GCC unroll 8") for (int v = 0; v < VECTORS; v++)
                ((Vector *)panel)[k * VECTORS + v] = ((const Vector *)(b + b_column[0] + b_depth[k]))[v];
        return;
    }
    if (columns < WIDTH) memset(panel, 0, (size_t)(depth * WIDTH) * sizeof(REAL));
    int64_t j = 0;
    for (; j + 4 <= columns; j += 4) {
        typedef REAL Four __attribute__((vector_size(4 * sizeof(REAL)), may_alias));
        const REAL *p = b + b_column[j], *q = b + b_column[j + 1];
        const REAL *r = b + b_column[j + 2], *s = b + b_column[j + 3];
        for (int64_t k = 0; k < depth; k++) {
            int64_t at = b_depth[k];
            *(Four *)(panel + k * WIDTH + j) = (Four){p[at], q[at], r[at], s[at]};
        }
    }
    for (; j < columns; j++)
        for (int64_t k = 0; k < depth; k++) panel[k * WIDTH + j] = b[b_column[j] + b_depth[k]];
}

/* A task is a block of rows in a block of columns of one item. */
int NAMED(tt_multiply)(char *const *args, int64_t begin, int64_t end) {
    const Product *p = (const Product *)args[0];
    const int64_t *a_item = p->tables, *b_item = a_item + p->batch, *c_item = b_item + p->batch;
    const int64_t *a_row = c_item + p->batch, *c_row = a_row + p->rows;
    const int64_t *b_column = c_row + p->rows, *c_column = b_column + p->columns;
    const int64_t *a_depth = c_column + p->columns, *b_depth = a_depth + p->depth;
    REAL *panels = scratch(), *packed = panels + COLUMN_BLOCK * DEPTH_BLOCK;
    int64_t packed_row[ROW_BLOCK], packed_depth[DEPTH_BLOCK];
    for (int i = 0; p->pack_a && i < ROW_BLOCK; i++) packed_row[i] = i;
    for (int k = 0; p->pack_a && k < DEPTH_BLOCK; k++) packed_depth[k] = k * ROW_BLOCK;

    int64_t row_blocks = (p->rows + p->row_block - 1) / p->row_block;
    int64_t column_blocks = (p->columns + p->column_block - 1) / p->column_block;
    int64_t depth_blocks = (p->depth + DEPTH_BLOCK - 1) / DEPTH_BLOCK;
    int64_t depth_block = (p->depth + depth_blocks - 1) / depth_blocks;
    for (int64_t task = begin, count; task < end; task += count) {
        /* Neighbouring tasks with the same columns share one packing of B. */
        count = least(end - task, row_blocks - task % row_blocks);
        int64_t item = task / row_blocks / column_blocks;
        int64_t top = task % row_blocks * p->row_block;
        int64_t bottom = least(top + count * p->row_block, p->rows);
        int64_t left = task / row_blocks % column_blocks * p->column_block;
        int64_t right = least(left + p->column_block, p->columns);
        const REAL *a = (const REAL *)args[1] + a_item[item];
        const REAL *b = (const REAL *)args[2] + b_item[item];
        NAMED(Tile) t = {.c = (REAL *)args[3] + c_item[item], .dense = p->dense_c};
        for (int64_t k = 0; k < p->depth; k += depth_block) {
            t.depth = least(depth_block, p->depth - k), t.adds = k > 0;
            t.a = p->pack_a ? packed : a, t.a_depth = p->pack_a ? packed_depth : a_depth + k;
            for (int64_t j = left; j < right; j += WIDTH)
                NAMED(pack_panel)(panels + (j - left) * t.depth, b, b_depth + k, b_column + j,
                                  t.depth, least(WIDTH, right - j), (int)p->dense_b);
            for (int64_t block = top; block < bottom; block += ROW_BLOCK) {
                int64_t rows = least(ROW_BLOCK, bottom - block);
                /* A transposed A has far-apart depths, which would evict each other from cache. */
                for (int64_t d = 0; p->pack_a && d < t.depth; d++) {
                    const REAL *from = a + a_row[block] + a_depth[k + d];
                    REAL *to = packed + d * ROW_BLOCK;
                    int64_t i = 0;
                    for (; i + LANES <= rows; i += LANES) *(Vector *)(to + i) = *(const Vector *)(from + i);
                    for (; i < rows; i++) to[i] = from[i];
                }
                for (int64_t i = 0; i < rows; i += ROWS) {
                    t.rows = least(ROWS, rows - i), t.c_row = c_row + block + i;
                    t.a_row = p->pack_a ? packed_row + i : a_row + block + i;
                    for (int64_t j = left; j < right; j += WIDTH) {
                        t.panel = panels + (j - left) * t.depth;
                        t.columns = least(WIDTH, right - j), t.c_column = c_column + j;
                        NAMED(any_tile)(&t);
                    }
                }
            }
        }
    }
    return 0;
}

int NAMED(tt_blas)(char *const *args, int64_t begin, int64_t end) {
    enum { ROW_MAJOR = 101, PLAIN = 111, TRANSPOSED = 112 };
    const BlasProduct *p = (const BlasProduct *)args[0];
    int64_t row_blocks = (p->rows + p->row_block - 1) / p->row_block;
    for (int64_t task = begin; task < end; task++) {
        int64_t top = task % row_blocks * p->row_block, left = task / row_blocks * p->column_block;
        const REAL *a = (const REAL *)args[1] + top * p->a_row;
        const REAL *b = (const REAL *)args[2] + left * p->b_column;
        REAL *c = (REAL *)args[3] + top * p->c_row + left;
#define GEMM(Int)                                                                                  \
    ((void (*)(int, int, int, Int, Int, Int, REAL, const REAL *, Int, const REAL *, Int, REAL,     \
               REAL *, Int))(intptr_t)p->gemm)(                                                    \
        ROW_MAJOR, p->a_depth == 1 ? PLAIN : TRANSPOSED, p->b_column == 1 ? PLAIN : TRANSPOSED,    \
        (Int)least(p->row_block, p->rows - top), (Int)least(p->column_block, p->columns - left),   \
        (Int)p->depth, 1, a, (Int)(p->a_depth == 1 ? p->a_row : p->a_depth), b,                    \
        (Int)(p->b_column == 1 ? p->b_depth : p->b_column), 0, c, (Int)p->c_row)
        if (p->wide) GEMM(int64_t);
        else GEMM(int32_t);
#undef GEMM
    }
    return 0;
}

#undef LANES
#undef WIDTH
#undef Vector
