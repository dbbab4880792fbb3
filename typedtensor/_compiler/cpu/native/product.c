/* The routine for products: C[i][j] is the sum over k of A[i][k] B[k][j], for each item of a batch.
 *
 * Each of `i`, `j`, `k` and the item stands for a group of axes, and an element's place is the sum of
 * one entry from a table for each group. So transposes and the windows of a convolution need no copy.
 * How the sums are ordered depends on the sizes and strides, and never on the number of threads. */

#include "blocks.h"

enum {
    MOST_AXES = 64,
    ROW_BLOCK = 48,
    DEPTH_BLOCK = 384,
    /* A packed block of B stays in the L2 cache, which is 1 MiB or more where vectors are widest. */
    B_ELEMENTS = (VECTOR_BYTES == 64 ? 384 : 192) * 1024 / REAL_BYTES,
    A_ELEMENTS = ROW_BLOCK * (LONGEST_SIDE + LANES),
    C_ELEMENTS = 1 << 19,
    PANEL_BYTES = 64 * REAL_BYTES, /* as in panels.py */
    THIN_ROWS = 12,
    THIN_COLUMNS = 2048,
};

enum { A, B, C };

typedef struct { i64 size, stride[3]; } Axis; /* Strides are in bytes. */
typedef struct { i64 rank, size; Axis *axes; } Group;

typedef struct {
    Source a, b;
    char *c;
    Group batch, rows, columns, depth;
    int adds;
    const Blocks *blocks;
    void (*tile)(const Tile *);
    /* The rest is worked out by `run`. Threads divide `strips` of `strip` rows or columns an item. */
    enum { TILES, DOTS, LINES, BLAS } method;
    i64 gemm, wide, own_threads, parts, strips, strip, by_columns, depth_block, column_block, packs_a, packs_b, packs_c;
    i64 *item[3], *a_row, *c_row, *b_column, *c_column, *a_depth, *b_depth;
    i32 *depth_row;
    char *memory;
    i64 bytes_each;
} Product;

/* ---- Groups of axes ---- */

static const i64 *read_group(Group *group, Axis *axes, const i64 *numbers, const i64 *sizes) {
    *group = (Group){0, 1, axes};
    for (i64 count = *numbers++; count--; numbers += 4) {
        Axis axis = {numbers[0], {numbers[1] * sizes[A], numbers[2] * sizes[B], numbers[3] * sizes[C]}};
        group->size *= axis.size;
        if (axis.size != 1) axes[group->rank++] = axis;
    }
    return numbers;
}

/* Writes the offset of each of the group's elements in an operand, and returns the table's end. */
SEPARATE i64 *tabulate(i64 *table, const Group *group, int operand) {
    i64 count = 1;
    table[0] = 0;
    for (i64 at = group->rank; at--; count *= group->axes[at].size) {
        const i64 size = group->axes[at].size, stride = group->axes[at].stride[operand];
        if (count == 1) steps(table, size, stride);
        else for (i64 i = 1; i < size; i++)
            _Pragma("omp simd") for (i64 j = 0; j < count; j++) table[i * count + j] = table[j] + i * stride;
    }
    return table + count;
}

/* How many of the group's first elements are `step` bytes apart in an operand. */
SEPARATE i64 run_length(const Group *group, int operand, i64 step) {
    i64 length = 1;
    for (i64 at = group->rank; at-- && group->axes[at].stride[operand] == length * step;)
        length *= group->axes[at].size;
    return length;
}

static int is_dense(const Group *group, int operand, i64 step) {
    return run_length(group, operand, step) == group->size;
}

static i64 last_stride(const Group *group, int operand) {
    return group->rank ? group->axes[group->rank - 1].stride[operand] : 0;
}

/* C.T = B.T @ A.T */
SEPARATE void swap_operands(Product *p) {
    Source a = p->a;
    Group rows = p->rows;
    p->a = p->b, p->b = a, p->rows = p->columns, p->columns = rows;
    Group *groups[] = {&p->batch, &p->rows, &p->columns, &p->depth};
    for (int g = 0; g < 4; g++)
        for (Axis *axis = groups[g]->axes; axis < groups[g]->axes + groups[g]->rank; axis++)
            *axis = (Axis){axis->size, {axis->stride[B], axis->stride[A], axis->stride[C]}};
}

/* Puts a group's axes in the order in which an operand lies in memory. */
SEPARATE void sort_axes(Group *group, int operand) {
    Axis *axes = group->axes;
    for (i64 i = 1; i < group->rank; i++) {
        const Axis axis = axes[i];
        i64 j = i;
        for (; j && magnitude(axes[j - 1].stride[operand]) < magnitude(axis.stride[operand]); j--) axes[j] = axes[j - 1];
        axes[j] = axis;
    }
}

/* Has the depth go through B forwards. */
static void sort_depth(Product *p) {
    for (Axis *axis = p->depth.axes; axis < p->depth.axes + p->depth.rank; axis++)
        if (axis->stride[B] < 0) {
            p->a.start += (axis->size - 1) * axis->stride[A], axis->stride[A] *= -1;
            p->b.start += (axis->size - 1) * axis->stride[B], axis->stride[B] *= -1;
        }
    sort_axes(&p->depth, B);
}

/* ---- One thread's share of one item ---- */

typedef struct {
    Source a, b;
    char *c;
    i64 top, bottom, left, right;
    REAL *memory;
} Share;

/* Moves the share's sums for some columns to C, in so few columns at a time that those stay in cache. */
SEPARATE void scatter(const Product *p, const Share *s, const REAL *sums, i64 left, i64 columns) {
    for (i64 first = 0; first < columns; first += 8)
        for (i64 i = s->top; i < s->bottom; i++)
            for (i64 j = first; j < least(first + 8, columns); j++) {
                REAL *c = (REAL *)(s->c + p->c_row[i] + p->c_column[left + j]);
                const REAL sum = sums[(i - s->top) * p->column_block + j];
                *c = p->adds ? *c + sum : sum;
            }
}

static void by_tiles(const Product *p, Share s) {
    REAL *panels = s.memory, *packed = panels + p->column_block * p->depth_block;
    REAL *sums = packed + (p->packs_a ? A_ELEMENTS : 0);
    i64 packed_row[ROW_BLOCK], packed_depth[LONGEST_SIDE], sums_row[ROWS];
    steps(sums_row, ROWS, p->column_block * REAL_BYTES);
    const i64 pitch = rounded(p->depth_block, LANES) | LANES;
    const int upright = is_dense(&p->depth, A, bytes_of(s.a.kind)) || last_stride(&p->rows, A) != bytes_of(s.a.kind);
    if (p->packs_a) {
        steps(packed_row, ROW_BLOCK, (upright ? pitch : 1) * REAL_BYTES);
        steps(packed_depth, p->depth_block, (upright ? 1 : ROW_BLOCK) * REAL_BYTES);
    }
    const int dense = is_dense(&p->columns, C, REAL_BYTES);
    Tile t = {.pitch = p->packs_b ? WIDTH : last_stride(&p->depth, B) / REAL_BYTES};
    for (i64 left = s.left; left < s.right; left += p->column_block) {
        const i64 columns = least(p->column_block, s.right - left);
        for (i64 k = 0; k < p->depth.size; k += p->depth_block) {
            t.depth = least(p->depth_block, p->depth.size - k), t.adds = (p->adds && !p->packs_c) || k;
            if (p->packs_b)
                p->blocks->pack(&(Block){panels, WIDTH, WIDTH * t.depth, s.b, p->b_depth + k, p->b_column + left,
                              t.depth, columns, p->depth_row ? p->depth_row + k : NULL});
            t.a = p->packs_a ? (char *)packed : s.a.start;
            t.a_depth = p->packs_a ? packed_depth : p->a_depth + k;
            for (i64 top = s.top; top < s.bottom; top += ROW_BLOCK) {
                const i64 rows = least(ROW_BLOCK, s.bottom - top), *a_row = p->a_row + top;
                if (p->packs_a && upright)
                    p->blocks->pack(&(Block){packed, pitch, WIDTH, s.a, a_row, p->a_depth + k, rows, t.depth});
                else if (p->packs_a)
                    p->blocks->pack(&(Block){packed, ROW_BLOCK, WIDTH, s.a, p->a_depth + k, a_row, t.depth, rows});
                for (i64 i = 0; i < rows; i += ROWS) {
                    t.rows = least(ROWS, rows - i), t.c_row = p->c_row + top + i;
                    t.a_row = (p->packs_a ? packed_row : a_row) + i;
                    for (i64 j = 0; j < columns; j += WIDTH) {
                        t.columns = least(WIDTH, columns - j);
                        t.b = p->packs_b ? panels + j * t.depth : (REAL *)(s.b.start + p->b_depth[k] + p->b_column[left + j]);
                        t.c = dense ? s.c + (left + j) * REAL_BYTES : s.c;
                        t.c_column = dense ? NULL : p->c_column + left + j;
                        if (p->packs_c) {
                            t.c = (char *)(sums + (top + i - s.top) * p->column_block + j);
                            t.c_row = sums_row, t.c_column = NULL, t.columns = rounded(t.columns, LANES);
                        }
                        for (i64 r = 0; dense && t.depth > 32 && r < t.rows; r++)
                            for (i64 at = 0; at < t.columns * REAL_BYTES; at += 64)
                                __builtin_prefetch(t.c + t.c_row[r] + at, 1);
                        p->tile(&t);
                    }
                }
            }
        }
        if (p->packs_c) scatter(p, &s, sums, left, columns);
    }
}

static void by_thin_rows(const Product *p, Share s) {
    const i64 rows = p->rows.size, depth = p->depth.size, pitch = rounded(depth, LANES);
    REAL *out = s.memory, *x = out + rows * THIN_COLUMNS;
    p->blocks->pack(&(Block){x, pitch, WIDTH, s.a, p->a_row, p->a_depth, rows, depth});
    for (i64 left = s.left; left < s.right; left += THIN_COLUMNS) {
        const i64 columns = least(THIN_COLUMNS, s.right - left), *b_column = p->b_column + left;
        if (p->method == DOTS) p->blocks->dots(&(Thin){x, out, rows, pitch, columns, s.b, b_column, columns, depth});
        else {
            memset(out, 0, (size_t)(rows * columns) * REAL_BYTES);
            p->blocks->add_lines(&(Thin){x, out, rows, pitch, columns, moved(s.b, *b_column), p->b_depth, depth, columns});
        }
        for (i64 i = 0; i < rows; i++)
            for (i64 j = 0; j < columns; j++)
                *(REAL *)(s.c + p->c_row[i] + p->c_column[left + j]) = out[i * columns + j];
    }
}

static void by_blas(const Product *p, Share s) {
    enum { ROW_MAJOR = 101, AS_IT_IS = 111, TRANSPOSED = 112 };
    const i64 a_row = last_stride(&p->rows, A), a_depth = last_stride(&p->depth, A);
    const i64 b_depth = last_stride(&p->depth, B), b_column = last_stride(&p->columns, B);
    const i64 c_row = last_stride(&p->rows, C);
#define GEMM(Int)                                                                                  \
    ((void (*)(int, int, int, Int, Int, Int, REAL, const void *, Int, const void *, Int, REAL,     \
               void *, Int))(intptr_t)p->gemm)(                                                    \
        ROW_MAJOR, a_depth == REAL_BYTES ? AS_IT_IS : TRANSPOSED,                                  \
        b_column == REAL_BYTES ? AS_IT_IS : TRANSPOSED, (Int)(s.bottom - s.top),                   \
        (Int)(s.right - s.left), (Int)p->depth.size, 1, s.a.start + s.top * a_row,                 \
        (Int)(most(a_row, a_depth) / REAL_BYTES), s.b.start + s.left * b_column,                   \
        (Int)(most(b_depth, b_column) / REAL_BYTES), 0, s.c + s.top * c_row + s.left * REAL_BYTES, \
        (Int)(c_row / REAL_BYTES))
    if (p->wide) GEMM(int64_t);
    else GEMM(int32_t);
}

static int do_parts(char *const *args, int64_t begin, int64_t end) {
    const Product *p = (const Product *)args;
    const i64 strips = p->batch.size * p->strips, stop = strips * end / p->parts;
    for (i64 at = strips * begin / p->parts, count; at < stop; at += count) {
        const i64 item = at / p->strips, first = at % p->strips;
        count = least(stop - at, p->strips - first);
        Share s = {moved(p->a, p->item[A][item]), moved(p->b, p->item[B][item]), p->c + p->item[C][item],
                   0, p->rows.size, 0, p->columns.size, (REAL *)(p->memory + begin * p->bytes_each)};
        if (p->by_columns) s.left = first * p->strip, s.right = least(s.right, (first + count) * p->strip);
        else s.top = first * p->strip, s.bottom = least(s.bottom, (first + count) * p->strip);
        if (p->method == TILES) by_tiles(p, s);
        else if (p->method == BLAS) by_blas(p, s);
        else by_thin_rows(p, s);
    }
    return 0;
}

/* ---- Choosing how ---- */

/* Whether tiles can read B in place: in whole vectors, from rows that are close together. */
SEPARATE int lies_in_panels(const Product *p) {
    const i64 run = run_length(&p->columns, B, REAL_BYTES), pitch = last_stride(&p->depth, B);
    return p->b.kind == PLAIN && run % (run == p->columns.size ? LANES : WIDTH) == 0 && pitch > 0 &&
           pitch <= PANEL_BYTES && pitch % REAL_BYTES == 0 && is_dense(&p->depth, B, pitch);
}

/* Roughly, in cycles: the tiles, packing B, and storing C, with the columns in the order of B or C. */
SEPARATE double cost(Product *p, int order) {
    sort_axes(&p->columns, order);
    const double rows = p->rows.size, columns = p->columns.size, depth = p->depth.size;
    const i64 size = bytes_of(p->b.kind);
    i64 run = 1; /* Along the depth, in any order of its axes. Short runs are not worth transposing. */
    for (i64 round = 0; round < p->depth.rank; round++)
        for (i64 at = 0; at < p->depth.rank; at++)
            if (magnitude(p->depth.axes[at].stride[B]) == run * size) run *= p->depth.axes[at].size;
    double packing = 2 * run > LANES ? 0.5 : 1.2;
    if (run_length(&p->columns, B, size) >= LANES) packing = lies_in_panels(p) ? 0 : 0.1;
    double storing = is_dense(&p->columns, C, REAL_BYTES) ? 0.1 : rows * columns > B_ELEMENTS ? 5 : 2;
    double vectors = p->columns.size > LANES ? blocks(p->columns.size, LANES) : 1.3;
    return rounded(p->rows.size, 2) * depth * vectors * LANES / 16 + depth * columns * packing +
           rows * columns * blocks(p->depth.size, DEPTH_BLOCK) * storing;
}

static int is_matrix(const Group *down, const Group *across, int operand, i64 limit) {
    const i64 a = last_stride(down, operand), b = last_stride(across, operand);
    if (!is_dense(down, operand, a) || !is_dense(across, operand, b) || most(a, b) > limit) return 0;
    return (b == REAL_BYTES && a >= across->size * b) || (a == REAL_BYTES && b >= down->size * a);
}

/* Plain matrices go to BLAS, if there is one, unless they are so thin or small that its packing does
 * not pay. With AVX-512 the tiles here are as fast at any size. */
static int suits_blas(const Product *p) {
    const i64 rows = p->rows.size, columns = p->columns.size, depth = p->depth.size;
    const i64 limit = p->wide ? INT64_MAX : INT32_MAX;
    if (VECTOR_BYTES == 64) return 0;
    return p->gemm && p->a.kind == PLAIN && p->b.kind == PLAIN && least(least(rows, columns), depth) >= 32 &&
           rows * columns * depth >= 1 << 20 && most(most(rows, columns), depth) <= limit &&
           is_matrix(&p->rows, &p->depth, A, limit) && is_matrix(&p->depth, &p->columns, B, limit) &&
           is_matrix(&p->rows, &p->columns, C, limit) && last_stride(&p->columns, C) == REAL_BYTES;
}

static void choose_method(Product *p) {
    if (suits_blas(p)) {
        p->method = BLAS;
        return;
    }
    if (p->columns.size >= 2 * LANES && lies_in_panels(p) && is_dense(&p->columns, C, REAL_BYTES)) {
        p->method = TILES;
        return;
    }
    if (p->rows.size > p->columns.size) swap_operands(p);
    const i64 rows = p->rows.size, depth = p->depth.size, size = bytes_of(p->b.kind);
    if (rows <= THIN_ROWS && depth >= (rows > FEW ? 16 : 1) * LANES && is_dense(&p->depth, B, size))
        p->method = DOTS;
    else if (rows <= FEW && p->columns.size >= LANES && is_dense(&p->columns, B, size))
        p->method = LINES;
    else {
        double costs[2][2];
        for (int way = 0; way < 2; way++, swap_operands(p)) costs[way][0] = cost(p, B), costs[way][1] = cost(p, C);
        const int way = __builtin_fmin(costs[1][0], costs[1][1]) < __builtin_fmin(costs[0][0], costs[0][1]);
        if (way) swap_operands(p);
        sort_axes(&p->columns, costs[way][0] < costs[way][1] ? B : C), sort_axes(&p->rows, A), sort_depth(p);
        p->method = TILES;
    }
}

/* A convolution's weights have their taps innermost, and its image the channels. The result is how
 * many taps there are, or 1 for operands that agree. */
static i64 taps_of(const Group *depth) {
    i64 taps = 1, found = 1, nearest = INT64_MAX;
    for (i64 at = depth->rank; at-- && taps * LANES <= LONGEST_SIDE; taps *= depth->axes[at].size) {
        const i64 stride = magnitude(depth->axes[at].stride[A]);
        if (stride < nearest && (taps == 1 || depth->axes[at].size >= LANES)) nearest = stride, found = taps;
    }
    return found;
}

static void choose_blocks(Product *p, i64 taps) {
    const i64 depth = p->depth.size, columns = rounded(p->columns.size, WIDTH), unit = taps * LANES;
    const i64 longest = most(least(B_ELEMENTS / columns, LONGEST_SIDE), DEPTH_BLOCK) / unit * unit;
    p->depth_block = least(rounded(blocks(depth, blocks(depth, most(longest, unit))), unit), depth);
    const i64 widest = most(least(B_ELEMENTS / p->depth_block, LONGEST_SIDE) / WIDTH, 1) * WIDTH;
    p->column_block = rounded(blocks(columns, blocks(columns, widest)), WIDTH);
    /* A transposed A has far-apart depths, which would evict each other from cache. */
    const int far = taps == 1 && magnitude(last_stride(&p->depth, A)) >= 1024 && depth > 32;
    p->packs_a = p->a.kind != PLAIN || (far && last_stride(&p->rows, A) == REAL_BYTES);
    p->packs_b = taps > 1 || !lies_in_panels(p);
    /* Where the columns of C lie apart, it is not added to for each block of the depth. */
    p->packs_c = depth > p->depth_block && !is_dense(&p->columns, C, REAL_BYTES) && p->rows.size * p->column_block <= C_ELEMENTS;
}

/* B is read in its own order, and packed so that a tile goes through the channels of one tap. */
static void put_taps_outside(Product *p, i64 taps, i32 *rows) {
    i64 offsets[LONGEST_SIDE];
    for (i64 k = 0; k < p->depth.size; k += p->depth_block) {
        const i64 count = least(p->depth_block, p->depth.size - k), channels = count / taps;
        for (i64 channel = 0, at = k; channel < channels; channel++)
            for (i64 tap = 0; tap < taps; tap++, at++)
                offsets[rows[at] = (i32)(tap * channels + channel)] = p->a_depth[at];
        memcpy(p->a_depth + k, offsets, (size_t)count * sizeof *offsets);
    }
    p->depth_row = rows;
}

static int run(Product *p) {
    const i64 batch = p->batch.size, rows = p->rows.size, columns = p->columns.size, depth = p->depth.size;
    const int thin = p->method == DOTS || p->method == LINES;
    const i64 taps = p->method == TILES ? taps_of(&p->depth) : 1;
    i64 room = thin ? rows * (THIN_COLUMNS + rounded(depth, LANES)) : 0;
    if (p->method == TILES) {
        choose_blocks(p, taps);
        room = p->column_block * p->depth_block + (p->packs_a ? A_ELEMENTS : 0) + (p->packs_c ? rows * p->column_block : 0);
    }
    p->by_columns = thin || columns >= rows, p->strip = p->by_columns ? WIDTH : ROWS;
    p->strips = blocks(p->by_columns ? columns : rows, p->strip);
    const double work = (double)batch * most(rows, 8) * columns * depth;
    p->parts = work < 1 << 18 || (p->method == BLAS && p->own_threads) ? 1 : least(tt_runtime->threads, batch * p->strips);
    p->bytes_each = rounded(room * REAL_BYTES, 4096);
    const i64 entries = 3 * batch + 2 * rows + 2 * columns + 3 * depth;
    if (!(p->memory = tt_runtime->scratch((size_t)(p->parts * p->bytes_each + entries * 8)))) return OUT_OF_MEMORY;
    i64 *end = (i64 *)(p->memory + p->parts * p->bytes_each);
    for (int operand = A; operand <= C; operand++) end = tabulate(p->item[operand] = end, &p->batch, operand);
    end = tabulate(p->a_row = end, &p->rows, A), end = tabulate(p->c_row = end, &p->rows, C);
    end = tabulate(p->b_column = end, &p->columns, B), end = tabulate(p->c_column = end, &p->columns, C);
    end = tabulate(p->a_depth = end, &p->depth, A), end = tabulate(p->b_depth = end, &p->depth, B);
    p->depth_row = NULL;
    if (taps > 1) put_taps_outside(p, taps, (i32 *)end);
    tt_runtime->share(do_parts, (char *const *)p, p->parts);
    return 0;
}

static Source paired(Source source, i64 gap) {
    return (Source){source.start, gap == sizeof(bf16) ? PLAIN : PAIR, gap};
}

/* The processor multiplies two bf16 at a time, which are taken along the longest axis of the depth. */
static int run_in_pairs(Product *p) {
    Axis single = {1}, *axis = &single;
    for (Axis *other = p->depth.axes; other < p->depth.axes + p->depth.rank; other++)
        if (other->size > axis->size) axis = other;
    const Axis whole = *axis;
    const Source a = p->a, b = p->b;
    const i64 others = p->depth.size / whole.size, last = whole.size - 1;
    if ((p->adds = whole.size > 1)) {
        Product pairs = *p;
        *axis = (Axis){whole.size / 2, {2 * whole.stride[A], 2 * whole.stride[B]}};
        pairs.a = paired(a, whole.stride[A]), pairs.b = paired(b, whole.stride[B]);
        pairs.depth.size = others * axis->size, pairs.adds = 0;
        if (run(&pairs)) return OUT_OF_MEMORY;
    }
    if (last % 2) return 0;
    axis->size = 1, p->depth.size = others;
    p->a = (Source){a.start + last * whole.stride[A], LONE}, p->b = (Source){b.start + last * whole.stride[B], LONE};
    return run(p);
}

/* The numbers are the address of the blocks, that of BLAS's product or 0, whether its integers are
 * wide, whether it has threads that cannot be stopped, the kinds of A and B, and four groups: the batch,
 * rows, columns and depth. A group is its count of axes, and for each the size and its three strides. */
int tt_product(char *const *args, int64_t begin, int64_t end) {
    const i64 *numbers = (const i64 *)args[0];
    Product p = {{args[1], (int)numbers[4]}, {args[2], (int)numbers[5]}, args[3],
                 .blocks = (const Blocks *)numbers[0], .gemm = numbers[1], .wide = numbers[2], .own_threads = numbers[3]};
    const i64 sizes[] = {bytes_of(p.a.kind), bytes_of(p.b.kind), REAL_BYTES};
    Axis axes[4][MOST_AXES];
    Group *groups[] = {&p.batch, &p.rows, &p.columns, &p.depth};
    numbers += 6;
    for (int g = 0; g < 4; g++) numbers = read_group(groups[g], axes[g], numbers, sizes);
    if (!p.batch.size || !p.rows.size || !p.columns.size) return 0;
    if (!p.depth.size) { /* A sum of nothing is the product of two zeros. */
        static const f64 zero;
        p.a.start = p.b.start = (const char *)&zero, p.depth = (Group){0, 1, axes[3]};
        for (int g = 0; g < 3; g++)
            for (i64 at = 0; at < groups[g]->rank; at++) axes[g][at].stride[A] = axes[g][at].stride[B] = 0;
    }
    choose_method(&p);
    const int pairs = p.method == TILES && p.a.kind == BF16 && p.b.kind == BF16 && p.blocks->tile_of_pairs;
    p.tile = pairs ? p.blocks->tile_of_pairs : p.blocks->tile;
    return pairs ? run_in_pairs(&p) : run(&p);
}
