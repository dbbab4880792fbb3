/* The routine for a convolution with one filter for each channel, and for its two gradients. Channels
 * are innermost and fill the lanes. Padding is never stored: its taps are left out. */

#include "runtime.h"
#include "vectors.h"

enum { RESULT, IMAGE, WEIGHT }; /* What is computed, as in ir/depthwise.py. */

/* Tap `k` of window `i` is at `i * stride + k * dilation - before`. Steps are in elements. */
typedef struct { i64 size, windows, kernel, stride, before, dilation, image_step, result_step, weight_step; } Axis;

typedef struct {
    i64 target, batch, channels, image_step, result_step, weight_step;
    Axis rows, columns;
} Sizes;

/* Along one axis, what goes into each position: offsets in the source and in the packed weights. */
typedef struct { i64 source, weight; } Tap;
typedef struct { Tap *taps; i64 *starts; } Taps;

/* The windows in which one tap is no padding. */
typedef struct { i64 first, count; } Span;

typedef struct {
    const Sizes *sizes;
    REAL *result, *image, *weight, *packed;
    Taps rows, columns;
    Span *spans;
    i64 parts, pitch;
} Job;

/* Where a vector of channels starts. The last may overlap the one before it. */
INLINE i64 start_of(const Sizes *s, i64 vector) { return least(vector * LANES, s->channels - LANES); }

static char *list_taps(Taps *list, char *memory, const Axis *axis, i64 target, i64 weight_step) {
    const i64 count = target == RESULT ? axis->windows : axis->size;
    list->starts = (i64 *)memory, list->taps = (Tap *)(list->starts + count + 1);
    i64 found = list->starts[0] = 0;
    for (i64 i = 0; i < count; list->starts[++i] = found)
        for (i64 k = 0; k < axis->kernel; k++) {
            const i64 shift = k * axis->dilation - axis->before;
            const i64 place = target == RESULT ? i * axis->stride + shift : i;
            const i64 window = target == RESULT ? i : (i - shift) / axis->stride;
            if (place < 0 || place >= axis->size || window < 0 || window >= axis->windows) continue;
            if (window * axis->stride + shift != place) continue;
            const i64 source = target == RESULT ? place * axis->image_step : window * axis->result_step;
            list->taps[found++] = (Tap){source, k * weight_step};
        }
    return (char *)(list->taps + found);
}

static void list_spans(Span *spans, const Axis *axis) {
    for (i64 k = 0; k < axis->kernel; k++) {
        const i64 shift = k * axis->dilation - axis->before, first = blocks(most(-shift, 0), axis->stride);
        spans[k] = (Span){first, least(blocks(most(axis->size - shift, 0), axis->stride), axis->windows) - first};
    }
}

/* Some vectors of one pixel, which start at the channels `at`. */
INLINE void gather(REAL *out, const REAL *source, const REAL *weights, const Tap *const rows[2],
                   const Tap *const columns[2], const i64 *at, const int vectors) {
    Vector sum[4] = {0};
    for (const Tap *row = rows[0]; row < rows[1]; row++)
        for (const Tap *column = columns[0]; column < columns[1]; column++) {
            const REAL *x = source + row->source + column->source, *w = weights + row->weight + column->weight;
            UNROLLED for (int v = 0; v < vectors; v++) sum[v] += AT(x + at[v]) * AT(w + v * LANES);
        }
    UNROLLED for (int v = 0; v < vectors; v++) AT(out + at[v]) = sum[v];
}

static int gather_rows(char *const *args, int64_t begin, int64_t end) {
    const Job *job = (const Job *)args;
    const Sizes s = *job->sizes;
    const int forward = s.target == RESULT;
    const i64 height = forward ? s.rows.windows : s.rows.size, width = forward ? s.columns.windows : s.columns.size;
    const i64 vectors = job->pitch / LANES, step = forward ? s.columns.result_step : s.columns.image_step;
    for (i64 line = s.batch * height * begin / job->parts; line < s.batch * height * end / job->parts; line++) {
        const i64 n = line / height, i = line % height;
        REAL *image = job->image + n * s.image_step, *result = job->result + n * s.result_step;
        REAL *out = forward ? result + i * s.rows.result_step : image + i * s.rows.image_step;
        const Tap *const rows[] = {job->rows.taps + job->rows.starts[i], job->rows.taps + job->rows.starts[i + 1]};
        for (i64 j = 0; j < width; j++, out += step) {
            const Tap *const columns[] = {job->columns.taps + job->columns.starts[j], job->columns.taps + job->columns.starts[j + 1]};
            for (i64 v = 0; v < vectors;) {
                const i64 at[] = {start_of(&s, v), start_of(&s, v + 1), start_of(&s, v + 2), start_of(&s, v + 3)};
                const REAL *source = forward ? image : result, *weights = job->packed + v * LANES;
                if (vectors - v >= 4) gather(out, source, weights, rows, columns, at, 4), v += 4;
                else if (vectors - v >= 2) gather(out, source, weights, rows, columns, at, 2), v += 2;
                else gather(out, source, weights, rows, columns, at, 1), v++;
            }
        }
    }
    return 0;
}

/* Adds, for one tap and some vectors of channels, the products along one row. */
INLINE void correlate(REAL *totals, const REAL *x, const REAL *y, i64 count, const Sizes *s, i64 first, const int vectors) {
    const i64 x_step = s->columns.image_step * s->columns.stride, y_step = s->columns.result_step;
    Vector sum[4] = {0};
    for (i64 j = 0; j < count; j++, x += x_step, y += y_step)
        UNROLLED for (int v = 0; v < vectors; v++) sum[v] += AT(x + start_of(s, first + v)) * AT(y + start_of(s, first + v));
    UNROLLED for (int v = 0; v < vectors; v++) AT(totals + (first + v) * LANES) += sum[v];
}

/* Threads divide the channels, so each sum has one order. */
static int correlate_channels(char *const *args, int64_t begin, int64_t end) {
    const Job *job = (const Job *)args;
    const Sizes s = *job->sizes;
    const Axis across = s.columns;
    const i64 vectors = job->pitch / LANES, first = vectors * begin / job->parts, stop = vectors * end / job->parts;
    for (i64 n = 0; n < s.batch; n++)
        for (i64 i = 0; i < s.rows.windows; i++)
            for (const Tap *row = job->rows.taps + job->rows.starts[i]; row < job->rows.taps + job->rows.starts[i + 1]; row++)
                for (i64 k = 0; k < across.kernel; k++) {
                    const i64 low = job->spans[k].first, count = job->spans[k].count;
                    const i64 place = low * across.stride + k * across.dilation - across.before;
                    const REAL *x = job->image + n * s.image_step + row->source + place * across.image_step;
                    const REAL *y = job->result + n * s.result_step + i * s.rows.result_step + low * across.result_step;
                    REAL *totals = job->packed + row->weight + k * job->pitch;
                    for (i64 v = first; v < stop;)
                        if (stop - v >= 4) correlate(totals, x, y, count, &s, v, 4), v += 4;
                        else if (stop - v >= 2) correlate(totals, x, y, count, &s, v, 2), v += 2;
                        else correlate(totals, x, y, count, &s, v, 1), v++;
                }
    return 0;
}

/* Moves the weights to, or their gradients from, one row of whole vectors for each tap. */
static void exchange(const Job *job) {
    const Sizes *s = job->sizes;
    REAL *packed = job->packed;
    for (i64 i = 0; i < s->rows.kernel; i++)
        for (i64 j = 0; j < s->columns.kernel; j++)
            for (i64 v = 0; v < job->pitch / LANES; v++, packed += LANES) {
                REAL *weight = job->weight + i * s->rows.weight_step + j * s->columns.weight_step + start_of(s, v) * s->weight_step;
                for (int lane = 0; lane < LANES; lane++, weight += s->weight_step)
                    if (s->target == WEIGHT) *weight = packed[lane];
                    else packed[lane] = *weight;
            }
}

/* There are at least LANES channels. The arguments after the sizes are the result, image and weight. */
int tt_depthwise(char *const *args, int64_t begin, int64_t end) {
    const Sizes *s = (const Sizes *)args[0];
    Job job = {s, (REAL *)args[1], (REAL *)args[2], (REAL *)args[3], .pitch = rounded(s->channels, LANES)};
    const i64 taps = s->rows.kernel * s->columns.kernel, packed_bytes = taps * job.pitch * REAL_BYTES;
    const i64 positions = s->rows.size + s->rows.windows + s->columns.size + s->columns.windows + 2;
    job.parts = (double)s->batch * s->rows.windows * s->columns.windows * s->channels * taps < 1 << 18 ? 1 : tt_runtime->threads;
    const i64 entries = positions * (most(s->rows.kernel, s->columns.kernel) + 1);
    char *memory = tt_runtime->scratch((size_t)packed_bytes + (size_t)entries * sizeof(Tap));
    if (!(job.packed = (REAL *)memory)) return OUT_OF_MEMORY;
    memory = list_taps(&job.rows, memory + packed_bytes, &s->rows, s->target == IMAGE ? IMAGE : RESULT, s->columns.kernel * job.pitch);
    if (s->target == WEIGHT) {
        memset(job.packed, 0, (size_t)packed_bytes);
        list_spans(job.spans = (Span *)memory, &s->columns);
        tt_runtime->share(correlate_channels, (char *const *)&job, job.parts);
        exchange(&job);
        return 0;
    }
    list_taps(&job.columns, memory, &s->columns, s->target, job.pitch);
    exchange(&job);
    tt_runtime->share(gather_rows, (char *const *)&job, job.parts);
    return 0;
}
