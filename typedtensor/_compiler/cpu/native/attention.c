/* The routine for attention and its gradients. It holds the scores of one block of queries and keys at
 * a time, keeps a running softmax (Milakov and Gimelshein, 2018), and works the scores out again for
 * the gradients (Dao and others, 2022).
 *
 * A block has a row for each key and a lane for each query, so no step of a softmax crosses lanes. */

#include "blocks.h"

enum { QUERIES = 64, KEYS = 96, THIN_KEYS = KEYS * QUERIES / FEW, ABSENT = -1 };

/* As in ir/attention.py. DRAWS has the key of dropout's noise, and the strides of its positions.
 * STATISTICS has each query's highest score, and one over its sum of exponentials. */
enum { Q, K, V, MASK, BIAS, SCALE, RATE, DRAWS, OUT, STATISTICS, GRAD, D_Q, D_K, D_V, D_BIAS, OPERANDS };

typedef struct { Source source; i64 down, across; } Matrix; /* Steps are in bytes. */

typedef struct {
    const Blocks *blocks;
    i64 queries, keys, width, value_width, causal, rank;
    i64 rest[]; /* The leading sizes; then for each operand its kind and its `rank + 2` strides. */
} Sizes;

typedef struct {
    const Sizes *sizes;
    char *const *operands;
    char *memory;
    i64 items, parts, bytes_each;
    /* For the gradients, so many threads share an item. All but the first add to sums of their own. */
    i64 sharers;
    REAL *partial;
} Job;

/* One item of the leading axes, one block of its queries, and one thread's memory. */
typedef struct {
    const Sizes *sizes;
    Matrix m[OPERANDS];
    REAL scale, boost;
    f32 rate;
    i64 key, position, top, count, lanes;
    REAL *scores, *slopes, *visible, *queries, *grads, *sums, *query_rows, *grad_rows, *keys, *values;
    i64 *outer, *inner;
} Work;

/* ---- Matrices ---- */

INLINE int has(const Work *w, int operand) { return w->m[operand].source.kind != ABSENT; }
INLINE Matrix flipped(Matrix m) { return (Matrix){m.source, m.across, m.down}; }
INLINE Matrix rows_of(REAL *start, i64 pitch) { return (Matrix){{(char *)start}, pitch * REAL_BYTES, REAL_BYTES}; }
INLINE REAL *entry(Matrix m, i64 i, i64 j) { return (REAL *)(m.source.start + i * m.down + j * m.across); }
INLINE Matrix from(Matrix m, i64 i, i64 j) { return m.source.start = (char *)entry(m, i, j), m; }
INLINE REAL number(Matrix m, i64 i, i64 j) { return element((char *)entry(m, i, j), m.source.kind, 0); }

SEPARATE void copy(const Work *w, REAL *to, i64 pitch, Matrix m, i64 rows, i64 columns) {
    steps(w->outer, rows, m.down), steps(w->inner, columns, m.across);
    w->sizes->blocks->pack(&(Block){to, pitch, WIDTH, m.source, w->outer, w->inner, rows, columns});
}

/* Some rows of the keys or the values, copied only if they are in half precision. */
SEPARATE Matrix widened(const Work *w, REAL *room, int operand, i64 first, i64 rows, i64 width) {
    const Matrix m = from(w->m[operand], first, 0);
    if (m.source.kind == PLAIN) return m;
    copy(w, room, rounded(width, LANES), m, rows, width);
    return rows_of(room, rounded(width, LANES));
}

SEPARATE void multiply(const Work *w, Matrix c, Matrix a, const REAL *b, i64 pitch, i64 rows, i64 depth,
                       i64 columns, int adds) {
    i64 a_row[ROWS], c_row[ROWS];
    steps(a_row, ROWS, a.down), steps(c_row, ROWS, c.down), steps(w->inner, depth, a.across);
    Tile t = {.a_row = a_row, .a_depth = w->inner, .c_row = c_row, .pitch = pitch, .depth = depth, .adds = adds};
    for (i64 j = 0; j < columns; j += WIDTH)
        for (i64 i = 0; i < rows; i += ROWS) {
            t.a = (char *)entry(a, i, 0), t.b = b + j, t.c = (char *)entry(c, i, j);
            t.rows = least(ROWS, rows - i), t.columns = least(WIDTH, columns - j);
            w->sizes->blocks->tile(&t);
        }
}

SEPARATE void scale_rows(REAL *x, i64 pitch, i64 rows, i64 columns, REAL factor) {
    for (i64 i = 0; i < rows; i++)
        for (i64 j = 0; j < columns; j += LANES) AT(x + i * pitch + j) *= factor;
}

SEPARATE void clear(Matrix m, i64 rows, i64 columns) {
    for (i64 i = 0; i < rows; i++) memset(entry(m, i, 0), 0, (size_t)columns * REAL_BYTES);
}

/* Stores the sums, which have a lane for each query, in the queries' rows of a result. */
SEPARATE void store_sums(const Work *w, int result, i64 width) {
    const i64 pitch = rounded(width, LANES);
    copy(w, w->query_rows, pitch, flipped(rows_of(w->sums, QUERIES)), w->count, width);
    for (i64 i = 0; i < w->count; i++)
        memcpy(entry(w->m[result], w->top + i, 0), w->query_rows + i * pitch, (size_t)width * REAL_BYTES);
}

/* ---- Lanes ---- */

INLINE Mask lane_numbers(void) {
    Mask numbers;
    UNROLLED for (int i = 0; i < LANES; i++) numbers[i] = i;
    return numbers;
}

/* For x <= 0. What could make a subnormal product, which is slow on many processors, gives zero. */
INLINE Vector exponential(Vector x) {
#if REAL_BYTES == 4
    const Vector rounder = repeated(0x1.8p23f + 127), shifted = x * 1.44269504f + rounder, whole = shifted - rounder;
    const Vector r = x - whole * 0.693359375f + whole * 2.12194440e-4f, scale = (Vector)((Mask)shifted << 23);
    const Vector p = (((r * 0.00138825128f + 0.00836654492f) * r + 0.0416672007f) * r + 0.166665434f) * r + 0.499999981f;
    return (Vector)((Mask)((p * (r * r) + r) * scale + scale) & ~(x < -70.0f));
#else
    for (int i = 0; i < LANES; i++) x[i] = __builtin_exp(x[i]);
    return x;
#endif
}

/* What to subtract from the scores: their peak, or zero where all are hidden. */
INLINE Vector finite(Vector peak) { return (Vector)((Mask)peak & (peak != repeated(-INFINITY))); }

/* Which weights dropout keeps, of those at `position` and at each `step` after it. As `noise` does. */
INLINE Mask kept(const Work *w, i64 position, i64 step) {
    typedef f32 Floats LANES_OF(f32);
    typedef i32 Signed LANES_OF(i32);
    const u32 by[] = NOISE_MULTIPLIERS, salt[] = {(u32)w->key, (u32)(w->key >> 32), (u32)w->key};
    Words bits = __builtin_convertvector(lane_numbers(), Words) * (u32)step + (u32)position;
    UNROLLED for (int i = 0; i < 3; i++) bits = (bits + salt[i]) * by[i], bits ^= bits >> 15;
    return __builtin_convertvector(__builtin_convertvector((Signed)(bits >> 8), Floats) * 0x1p-24f >= w->rate, Mask);
}

INLINE i64 position_of(const Work *w, i64 query, i64 key) {
    return w->position + query * w->m[DRAWS].down + key * w->m[DRAWS].across;
}

/* ---- Blocks of many queries ---- */

/* One more than the last key that this query may see. */
INLINE i64 horizon(const Sizes *s, i64 query) { return s->causal ? query + 1 + s->keys - s->queries : s->keys; }

static int is_hidden(const Work *w, const REAL *row) {
    Mask any = {0};
    for (i64 j = 0; j < w->lanes; j += LANES) any |= (Mask)AT(row + j);
    Integer total = 0;
    UNROLLED for (int i = 0; i < LANES; i++) total |= any[i];
    return !total;
}

typedef struct { i64 first, count; Matrix keys, values; } Keys;

/* Fills `scores` for the block of keys at `first`, less those at either end that the mask hides from
 * every query. */
SEPARATE Keys score(const Work *w, i64 first) {
    const Sizes *s = w->sizes;
    const REAL *visible = w->visible;
    const i64 lanes = w->lanes;
    i64 count = least(KEYS, horizon(s, w->top + w->count - 1) - first);
    if (has(w, MASK)) {
        copy(w, w->visible, QUERIES, flipped(from(w->m[MASK], w->top, first)), count, w->count);
        while (count && is_hidden(w, visible + (count - 1) * QUERIES)) count--;
        while (count && is_hidden(w, visible)) count--, first++, visible += QUERIES;
    }
    if (!count) return (Keys){0};
    const Keys block = {first, count, widened(w, w->keys, K, first, count, s->width),
                        widened(w, w->values, V, first, count, s->value_width)};
    if (has(w, BIAS)) copy(w, w->scores, QUERIES, flipped(from(w->m[BIAS], w->top, first)), count, w->count);
    multiply(w, rows_of(w->scores, QUERIES), block.keys, w->queries, QUERIES, count, s->width, lanes, has(w, BIAS));
    REAL *scores = w->scores;
    const Vector never = repeated(-INFINITY);
    for (i64 i = 0; has(w, MASK) && i < count; i++)
        for (i64 at = i * QUERIES; at < i * QUERIES + lanes; at += LANES)
            AT(scores + at) = choose(AT(visible + at) != 0, AT(scores + at), never);
    for (i64 seen = horizon(s, w->top) - first, i = most(seen, 0); i < count; i++)
        for (i64 j = 0; j < lanes && j <= i - seen; j += LANES) {
            REAL *at = scores + i * QUERIES + j;
            AT(at) = choose(lane_numbers() > (Integer)(i - seen - j), AT(at), never);
        }
    return block;
}

static void attend(const Work *w) {
    const Sizes *s = w->sizes;
    const i64 width = s->value_width;
    const int drops = has(w, RATE);
    _Alignas(64) REAL peaks[QUERIES], totals[QUERIES] = {0};
    for (int j = 0; j < QUERIES; j++) peaks[j] = -INFINITY;
    memset(w->sums, 0, (size_t)width * QUERIES * REAL_BYTES);
    for (i64 first = 0; first < horizon(s, w->top + w->count - 1); first += KEYS) {
        const Keys block = score(w, first);
        if (!block.count) continue;
        for (i64 j = 0; j < w->lanes; j += LANES) {
            REAL *start = w->scores + j, *end = start + block.count * QUERIES, *sums = w->sums + j;
            Vector peak = AT(peaks + j), total = {0};
            for (REAL *at = start; at < end; at += QUERIES) peak = choose(AT(at) > peak, AT(at), peak);
            const Vector shift = finite(peak), fading = exponential(AT(peaks + j) - shift);
            for (REAL *at = start; at < end; at += QUERIES) total += AT(at) = exponential(AT(at) - shift);
            for (i64 i = 0; drops && i < block.count; i++)
                *(Mask *)(start + i * QUERIES) &= kept(w, position_of(w, w->top + j, block.first + i), w->m[DRAWS].down);
            AT(peaks + j) = peak, AT(totals + j) = AT(totals + j) * fading + total;
            for (i64 i = 0; i < width; i++) AT(sums + i * QUERIES) *= fading;
        }
        multiply(w, rows_of(w->sums, QUERIES), flipped(block.values), w->scores, QUERIES, width, block.count, w->lanes, 1);
    }
    for (i64 j = 0; j < w->lanes; j += LANES) {
        AT(peaks + j) = finite(AT(peaks + j));
        AT(totals + j) = 1 / choose(AT(totals + j) == 0, repeated(1), AT(totals + j));
        const Vector factor = AT(totals + j) * w->boost;
        for (i64 i = 0; i < width; i++) AT(w->sums + i * QUERIES + j) *= factor;
    }
    store_sums(w, OUT, width);
    for (i64 j = 0; j < w->count; j++)
        *entry(w->m[STATISTICS], w->top + j, 0) = peaks[j], *entry(w->m[STATISTICS], w->top + j, 1) = totals[j];
}

/* Stores the gradient of these queries, and adds to those of the keys and the values. */
static void differentiate(const Work *w) {
    const Sizes *s = w->sizes;
    const i64 pitch = rounded(s->width, LANES), value_pitch = rounded(s->value_width, LANES);
    const int drops = has(w, RATE);
    const Matrix grad = from(w->m[GRAD], w->top, 0);
    const Matrix weights = rows_of(w->scores, QUERIES), slopes = rows_of(w->slopes, QUERIES);
    _Alignas(64) REAL statistics[2][QUERIES], means[QUERIES] = {0};
    copy(w, statistics[0], QUERIES, flipped(from(w->m[STATISTICS], w->top, 0)), 2, w->count);
    copy(w, w->query_rows, pitch, from(w->m[Q], w->top, 0), w->count, s->width);
    scale_rows(w->query_rows, pitch, w->count, s->width, w->scale);
    copy(w, w->grad_rows, value_pitch, grad, w->count, s->value_width);
    copy(w, w->grads, QUERIES, flipped(grad), s->value_width, w->count);
    /* The mean of a query's slopes under its weights is its result times that one's gradient. */
    copy(w, w->sums, QUERIES, flipped(from(w->m[OUT], w->top, 0)), s->value_width, w->count);
    for (i64 i = 0; i < s->value_width; i++)
        for (i64 j = 0; j < w->lanes; j += LANES)
            AT(means + j) += AT(w->sums + i * QUERIES + j) * AT(w->grads + i * QUERIES + j);
    memset(w->sums, 0, (size_t)s->width * QUERIES * REAL_BYTES);
    for (i64 first = 0; first < horizon(s, w->top + w->count - 1); first += KEYS) {
        const Keys block = score(w, first);
        if (!block.count) continue;
        multiply(w, slopes, block.values, w->grads, QUERIES, block.count, s->value_width, w->lanes, 0);
        for (i64 j = 0; j < w->lanes; j += LANES) {
            const Vector shift = AT(statistics[0] + j), share = AT(statistics[1] + j), mean = AT(means + j);
            REAL *score = w->scores + j, *slope = w->slopes + j;
            for (i64 i = 0; i < block.count; i++, score += QUERIES, slope += QUERIES) {
                const Vector weight = exponential(AT(score) - shift) * share;
                Vector used = weight, change = AT(slope);
                if (drops) {
                    const Mask keep = kept(w, position_of(w, w->top + j, block.first + i), w->m[DRAWS].down);
                    used = (Vector)((Mask)(used * w->boost) & keep), change = (Vector)((Mask)(change * w->boost) & keep);
                }
                AT(score) = used, AT(slope) = weight * (change - mean);
            }
        }
        multiply(w, from(w->m[D_V], block.first, 0), weights, w->grad_rows, value_pitch, block.count, w->count, s->value_width, 1);
        multiply(w, from(w->m[D_K], block.first, 0), slopes, w->query_rows, pitch, block.count, w->count, s->width, 1);
        multiply(w, rows_of(w->sums, QUERIES), flipped(block.keys), w->slopes, QUERIES, s->width, block.count, w->lanes, 1);
        for (i64 j = 0; has(w, D_BIAS) && j < w->count; j++)
            for (i64 i = 0; i < block.count; i++) *entry(w->m[D_BIAS], w->top + j, block.first + i) = *entry(slopes, i, j);
    }
    scale_rows(w->sums, QUERIES, s->width, w->lanes, w->scale);
    store_sums(w, D_Q, s->width);
}

/* ---- A few queries, as in decoding: a row for each, and a lane for each key ---- */

static int is_seen(const Work *w, i64 key) {
    for (i64 r = 0; r < w->count; r++)
        if (*(char *)entry(w->m[MASK], w->top + r, key)) return 1;
    return 0;
}

static void attend_with_few(const Work *w) {
    const Sizes *s = w->sizes;
    const i64 rows = w->count, pitch = rounded(s->width, LANES), value_pitch = rounded(s->value_width, LANES);
    const i64 end = horizon(s, w->top + rows - 1);
    REAL peaks[FEW], totals[FEW] = {0};
    for (int r = 0; r < FEW; r++) peaks[r] = -INFINITY;
    copy(w, w->query_rows, pitch, from(w->m[Q], w->top, 0), rows, s->width);
    scale_rows(w->query_rows, pitch, rows, s->width, w->scale);
    memset(w->sums, 0, (size_t)(rows * value_pitch) * REAL_BYTES);
    for (i64 start = 0; start < end; start += THIN_KEYS) {
        i64 first = start, stop = least(start + THIN_KEYS, end);
        while (has(w, MASK) && first < stop && !is_seen(w, stop - 1)) stop--;
        while (has(w, MASK) && first < stop && !is_seen(w, first)) first++;
        const i64 count = stop - first;
        if (!count) continue;
        steps(w->outer, count, w->m[K].down);
        w->sizes->blocks->dots(&(Thin){w->query_rows, w->scores, rows, pitch, THIN_KEYS, from(w->m[K], first, 0).source, w->outer, count, s->width});
        for (i64 r = 0; r < rows; r++) {
            REAL *scores = w->scores + r * THIN_KEYS;
            const i64 query = w->top + r;
            for (i64 i = 0; has(w, BIAS) && i < count; i++) scores[i] += number(w->m[BIAS], query, first + i);
            for (i64 i = 0; has(w, MASK) && i < count; i++)
                if (!*(char *)entry(w->m[MASK], query, first + i)) scores[i] = -INFINITY;
            for (i64 i = most(least(horizon(s, query) - first, count), 0); i < rounded(count, LANES); i++)
                scores[i] = -INFINITY;
            Vector peak = repeated(peaks[r]), total = {0};
            for (i64 i = 0; i < count; i += LANES) peak = choose(AT(scores + i) > peak, AT(scores + i), peak);
            REAL highest = peaks[r];
            for (int i = 0; i < LANES; i++) highest = peak[i] > highest ? peak[i] : highest;
            const Vector shift = finite(repeated(highest));
            const REAL fading = exponential(peaks[r] - shift)[0];
            for (i64 i = 0; i < count; i += LANES) total += AT(scores + i) = exponential(AT(scores + i) - shift);
            for (i64 i = 0; has(w, RATE) && i < count; i += LANES)
                *(Mask *)(scores + i) &= kept(w, position_of(w, query, first + i), w->m[DRAWS].across);
            peaks[r] = highest, totals[r] = totals[r] * fading + lane_sums(&total, 1)[0];
            scale_rows(w->sums + r * value_pitch, 0, 1, s->value_width, fading);
        }
        steps(w->outer, count, w->m[V].down);
        w->sizes->blocks->add_lines(&(Thin){w->scores, w->sums, rows, THIN_KEYS, value_pitch, from(w->m[V], first, 0).source, w->outer, count, s->value_width});
    }
    for (i64 r = 0; r < rows; r++) {
        const REAL share = totals[r] == 0 ? 1 : 1 / totals[r];
        scale_rows(w->sums + r * value_pitch, 0, 1, s->value_width, share * w->boost);
        memcpy(entry(w->m[OUT], w->top + r, 0), w->sums + r * value_pitch, (size_t)s->value_width * REAL_BYTES);
        *entry(w->m[STATISTICS], w->top + r, 0) = peaks[r] == -INFINITY ? 0 : peaks[r];
        *entry(w->m[STATISTICS], w->top + r, 1) = share;
    }
}

/* ---- Sharing the work ---- */

static i64 widest(const Sizes *s) { return rounded(most(s->width, s->value_width), LANES); }

static const i64 *layout_of(const Sizes *s, int operand) { return s->rest + s->rank + operand * (s->rank + 3); }

static void choose_item(Work *w, const Job *job, i64 item) {
    const Sizes *s = job->sizes;
    i64 offsets[OPERANDS] = {0};
    for (i64 axis = s->rank; axis--; item /= s->rest[axis])
        for (int at = 0; at < OPERANDS; at++) offsets[at] += item % s->rest[axis] * layout_of(s, at)[1 + axis];
    for (int at = 0; at < OPERANDS; at++) {
        const i64 *layout = layout_of(s, at), size = at == DRAWS ? 1 : bytes_of((int)layout[0]);
        w->m[at] = (Matrix){{job->operands[at] + (at == DRAWS ? 0 : offsets[at] * size), (int)layout[0]},
                            layout[1 + s->rank] * size, layout[2 + s->rank] * size};
    }
    w->position = offsets[DRAWS];
    w->scale = (REAL)(has(w, SCALE) ? *(f64 *)job->operands[SCALE] : 1 / __builtin_sqrt(most(s->width, 1)));
    w->boost = 1;
    if (has(w, RATE)) {
        const f64 rate = *(f64 *)job->operands[RATE];
        w->rate = (f32)rate, w->boost = rate < 1 ? 1 / (1 - (REAL)rate) : 0, w->key = *(i64 *)job->operands[DRAWS];
    }
}

static void do_block(Work *w, i64 top) {
    const Sizes *s = w->sizes;
    w->top = top, w->count = least(QUERIES, s->queries - top), w->lanes = rounded(w->count, LANES);
    const Matrix k = w->m[K], v = w->m[V];
    if (!has(w, GRAD) && w->count <= FEW && k.across == bytes_of(k.source.kind) && v.across == bytes_of(v.source.kind)) {
        attend_with_few(w);
        return;
    }
    copy(w, w->queries, QUERIES, flipped(from(w->m[Q], top, 0)), s->width, w->count);
    scale_rows(w->queries, QUERIES, s->width, w->lanes, w->scale);
    if (has(w, GRAD)) differentiate(w);
    else attend(w);
}

/* Where one sharer of an item adds up the gradients of the keys, and after those of the values. */
static REAL *partial_sums(const Job *job, i64 item, i64 sharer) {
    const Sizes *s = job->sizes;
    return job->partial + (item * (job->sharers - 1) + sharer - 1) * s->keys * (s->width + s->value_width);
}

static void differentiate_share(Work *w, const Job *job, i64 item, i64 sharer) {
    const Sizes *s = job->sizes;
    choose_item(w, job, item);
    if (sharer) {
        REAL *sums = partial_sums(job, item, sharer);
        w->m[D_K] = rows_of(sums, s->width), w->m[D_V] = rows_of(sums + s->keys * s->width, s->value_width);
    }
    clear(w->m[D_K], s->keys, s->width), clear(w->m[D_V], s->keys, s->value_width);
    for (i64 top = sharer * QUERIES; top < s->queries; top += job->sharers * QUERIES) {
        if (has(w, D_BIAS)) clear(from(w->m[D_BIAS], top, 0), least(QUERIES, s->queries - top), s->keys);
        do_block(w, top);
    }
}

/* The tasks are the keys. */
static int add_partial_sums(char *const *args, int64_t begin, int64_t end) {
    const Job *job = (const Job *)args;
    const Sizes *s = job->sizes;
    Work w = {s};
    for (i64 item = 0; item < job->items; item++) {
        choose_item(&w, job, item);
        for (i64 sharer = 1; sharer < job->sharers; sharer++) {
            const REAL *sums = partial_sums(job, item, sharer);
            for (i64 at = D_K, width = s->width; at <= D_V; at++, sums += s->keys * width, width = s->value_width)
                for (i64 key = begin; key < end; key++) {
                    REAL *total = entry(w.m[at], key, 0);
                    _Pragma("omp simd") for (i64 j = 0; j < width; j++) total[j] += sums[key * width + j];
                }
        }
    }
    return 0;
}

/* Threads take turns, since with a causal mask each block of queries is more work than the last. */
static int do_parts(char *const *args, int64_t begin, int64_t end) {
    const Job *job = (const Job *)args;
    const Sizes *s = job->sizes;
    const i64 wide = widest(s), tops = blocks(s->queries, QUERIES), shares = job->items * job->sharers;
    Work w = {s};
    REAL *room = (REAL *)(job->memory + begin * job->bytes_each);
    REAL **squares[] = {&w.scores, &w.slopes, &w.visible};
    REAL **strips[] = {&w.queries, &w.grads, &w.sums, &w.query_rows, &w.grad_rows};
    for (int i = 0; i < 3; i++, room += KEYS * QUERIES) *squares[i] = room;
    for (int i = 0; i < 5; i++, room += wide * QUERIES) *strips[i] = room;
    w.keys = room, w.values = room + KEYS * wide;
    w.outer = (i64 *)(room + 2 * KEYS * wide), w.inner = w.outer + THIN_KEYS + wide;
    for (i64 part = begin; part < end; part++)
        if (layout_of(s, GRAD)[0] == ABSENT)
            for (i64 at = part; at < job->items * tops; at += job->parts)
                choose_item(&w, job, at / tops), do_block(&w, at % tops * QUERIES);
        else
            for (i64 at = shares * part / job->parts; at < shares * (part + 1) / job->parts; at++)
                differentiate_share(&w, job, at / job->sharers, at % job->sharers);
    return 0;
}

/* The rows of each result are neighbouring elements. With GRAD, OUT and STATISTICS are inputs. */
int tt_attention(char *const *args, int64_t begin, int64_t end) {
    const Sizes *s = (const Sizes *)args[0];
    Job job = {s, args + 1, .items = 1};
    for (i64 axis = 0; axis < s->rank; axis++) job.items *= s->rest[axis];
    const i64 wide = widest(s), reals = 3 * KEYS * QUERIES + (5 * QUERIES + 2 * KEYS) * wide;
    job.parts = (double)job.items * most(s->queries, FEW) * s->keys * wide < 1 << 17 ? 1 : tt_runtime->threads;
    job.bytes_each = rounded(reals * REAL_BYTES + 2 * (THIN_KEYS + wide) * 8, 4096);
    job.sharers = 1;
    if (layout_of(s, GRAD)[0] != ABSENT && job.items)
        job.sharers = most(least(job.parts / job.items, blocks(s->queries, QUERIES)), 1);
    const i64 partial_bytes = job.items * (job.sharers - 1) * s->keys * (s->width + s->value_width) * REAL_BYTES;
    if (!(job.memory = tt_runtime->scratch((size_t)(job.parts * job.bytes_each + partial_bytes)))) return OUT_OF_MEMORY;
    job.partial = (REAL *)(job.memory + job.parts * job.bytes_each);
    tt_runtime->share(do_parts, (char *const *)&job, job.parts);
    if (job.sharers > 1) tt_runtime->share(add_partial_sums, (char *const *)&job, s->keys);
    return 0;
}
