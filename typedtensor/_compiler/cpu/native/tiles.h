/* A tile of a matrix product, whose sums stay in registers. */

/* sum += a * b, where each lane of `a` and `b` holds two bf16. */
#if defined(PAIRS) && defined(__x86_64__)
#define ADD_PAIRS(sum, a, b) __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#elif defined(PAIRS)
#define ADD_PAIRS(sum, a, b) __asm__("bfdot %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(a), "w"(b))
#else
#define ADD_PAIRS(sum, a, b) __builtin_trap()
#endif

/* With sixteen registers a tile only just fits, and gcc spills it unless it is told the instruction. */
#if defined(__x86_64__) && defined(__FMA__)
#define ADD_PRODUCT(sum, a, b) \
    __asm__ volatile("vfmadd231" SUFFIX " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#else
#define ADD_PRODUCT(sum, a, b) ((sum) += (a) * (b))
#endif

SEPARATE void store_ragged(const Tile *tile, const REAL (*sums)[WIDTH]) {
    const Tile t = *tile;
    for (i64 i = 0; i < t.rows; i++) {
        char *row = t.c + t.c_row[i];
        if (t.c_column) {
            for (i64 j = 0; j < t.columns; j++) {
                REAL *c = (REAL *)(row + t.c_column[j]);
                *c = t.adds ? *c + sums[i][j] : sums[i][j];
            }
            continue;
        }
        REAL *c = (REAL *)row;
        i64 j = 0;
        for (; j + LANES <= t.columns; j += LANES)
            if (t.adds) AT(c + j) += AT(sums[i] + j);
            else AT(c + j) = AT(sums[i] + j);
        if (j == t.columns) continue;
        Vector rest = AT(sums[i] + j);
        if (t.adds) rest += first_lanes(c + j, t.columns - j);
        set_first_lanes(c + j, t.columns - j, rest);
    }
}

/* The last three are constants wherever this is inlined. */
INLINE void tile_of(const Tile *t, const int rows, const int vectors, const int pairs) {
    Vector sum[ROWS][VECTORS];
    const char *row[ROWS];
    UNROLLED for (int i = 0; i < rows; i++) {
        row[i] = t->a + t->a_row[i < t->rows ? i : 0];
        __asm__("" : "+r"(row[i])); /* A register of its own, not one rebuilt at every depth. */
        UNROLLED for (int v = 0; v < vectors; v++) sum[i][v] = (Vector){0};
    }
    const REAL *b = t->b;
    const i64 pitch = t->pitch;
#if VECTOR_BYTES < 64
    _Pragma("GCC unroll 4")
#endif
    for (const i64 *k = t->a_depth, *end = k + t->depth; k < end; k++, b += pitch) {
        const i64 at = *k;
        Vector columns[VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) columns[v] = AT(b + v * LANES);
        UNROLLED for (int i = 0; i < rows; i++) {
            /* As integers, since the bits of a pair must not pass through arithmetic. */
            typedef Integer Bits __attribute__((aligned(1), may_alias));
            Vector x = (Vector)(*(const Bits *)(row[i] + at) + (Mask){0});
            UNROLLED for (int v = 0; v < vectors; v++) {
                Vector next = sum[i][v];
                if (pairs) ADD_PAIRS(next, x, columns[v]);
                else ADD_PRODUCT(next, x, columns[v]);
                sum[i][v] = next;
            }
        }
    }
    if (!t->c_column && t->columns == vectors * LANES && t->rows == rows) {
        char *c = t->c;
        const i64 *c_row = t->c_row;
        if (t->adds)
            UNROLLED for (int i = 0; i < rows; i++)
                UNROLLED for (int v = 0; v < vectors; v++) sum[i][v] += ((Vector *)(c + c_row[i]))[v];
        UNROLLED for (int i = 0; i < rows; i++) {
            Vector *out = (Vector *)(c + c_row[i]);
            UNROLLED for (int v = 0; v < vectors; v++) out[v] = sum[i][v];
        }
        return;
    }
    _Alignas(64) REAL spilled[ROWS][WIDTH];
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int v = 0; v < vectors; v++) AT(spilled[i] + v * LANES) = sum[i][v];
    store_ragged(t, spilled);
}

INLINE void any_tile(const Tile *t, const int pairs) {
    if (t->columns <= LANES) tile_of(t, ROWS, 1, pairs);
#if VECTORS > 2
    else if (t->columns <= 2 * LANES) tile_of(t, ROWS, 2, pairs);
    else if (t->columns <= 3 * LANES) tile_of(t, ROWS, 3, pairs);
#endif
    else if (t->rows <= 2) tile_of(t, 2, VECTORS, pairs);
    else if (t->rows <= 4) tile_of(t, 4, VECTORS, pairs);
    else tile_of(t, ROWS, VECTORS, pairs);
}

SEPARATE void tile(const Tile *t) { any_tile(t, 0); }
SEPARATE void tile_of_pairs(const Tile *t) { any_tile(t, 1); }
