/* Products of a few rows with a matrix. Their cost is that of reading the matrix, so it is read once,
 * where it lies, and widened in registers. */

enum { AHEAD = 2048 }; /* bytes that are fetched early */

/* Up to FEW rows from `top` on, with the FEW lines that are `apart` from `first` on. */
INLINE void dots_of(const Thin *t, i64 top, i64 first, i64 apart, i64 later, const int rows, const int kind) {
    const i64 size = bytes_of(kind), length = t->length, last = t->lines - 1;
    const char *line[FEW];
    const REAL *x[FEW];
    Vector sum[FEW][FEW];
    UNROLLED for (int j = 0; j < FEW; j++) line[j] = t->matrix.start + t->line[least(first + j * apart, last)];
    UNROLLED for (int r = 0; r < rows; r++) {
        x[r] = t->x + least(top + r, t->rows - 1) * t->x_pitch;
        UNROLLED for (int j = 0; j < FEW; j++) sum[r][j] = (Vector){0};
    }
    i64 k = 0;
    for (; k + LANES <= length; k += LANES)
        UNROLLED for (int j = 0; j < FEW; j++) {
            PREFETCH(line[j] + k * size + later);
            Vector w = elements(line[j] + k * size, kind, 0);
            UNROLLED for (int r = 0; r < rows; r++) sum[r][j] += w * AT(x[r] + k);
        }
    enum { GROUP = FEW < LANES ? FEW : LANES };
    REAL totals[FEW][FEW];
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int j = 0; j < FEW; j += GROUP) {
            Vector sums = lane_sums(sum[r] + j, GROUP);
            memcpy(totals[r] + j, &sums, GROUP * REAL_BYTES);
        }
    for (i64 r = 0; r < least(rows, t->rows - top); r++) {
        REAL *out = t->out + (top + r) * t->out_pitch;
        for (i64 j = 0, at = first; at <= last; j++, at += apart) {
            out[at] = totals[r][j];
            for (i64 i = k; i < length; i++) out[at] += x[r][i] * element(line[j] + i * size, kind, 0);
        }
    }
}

/* Memory is read fastest in a few long streams, so the lines that are taken together lie far apart.
 * The result is the distance from a line to the one that is fetched while it is read. */
INLINE i64 fetched_early(const Thin *t) {
    const i64 ahead = blocks(AHEAD, most(t->length, 1) * bytes_of(t->matrix.kind));
    return t->lines ? t->line[least(ahead, t->lines - 1)] - t->line[0] : 0;
}

/* `out[r][j]` is the dot product of `x[r]` and line `j`. */
SEPARATE void dots(const Thin *t) {
    const int kind = t->matrix.kind;
    const i64 apart = blocks(t->lines, FEW), later = fetched_early(t);
    for (i64 first = 0; first < apart; first++)
        for (i64 top = 0; top < t->rows; top += FEW)
            if (t->rows - top > 1) dots_of(t, top, first, apart, later, FEW, kind);
#ifdef HALVES
            else if (kind == BF16) dots_of(t, top, first, apart, later, 1, BF16);
            else if (kind == F16) dots_of(t, top, first, apart, later, 1, F16);
#endif
            else dots_of(t, top, first, apart, later, 1, PLAIN);
}

/* Adds to `out[r]` each line `j`, times `x[r][j]`. */
SEPARATE void add_lines(const Thin *thin) {
    const Thin t = *thin;
    const int kind = t.matrix.kind;
    const i64 size = bytes_of(kind), apart = blocks(t.lines, FEW), later = fetched_early(&t);
    for (i64 first = 0; first < apart; first++) {
        const i64 count = blocks(t.lines - first, apart);
        for (i64 r = 0; r < t.rows; r++) {
            const REAL *x = t.x + r * t.x_pitch + first;
            REAL *out = t.out + r * t.out_pitch;
            const char *line[FEW];
            Vector share[FEW];
            UNROLLED for (int j = 0; j < FEW; j++) {
                line[j] = t.matrix.start + t.line[first + least(j, count - 1) * apart];
                share[j] = repeated(x[least(j, count - 1) * apart]);
            }
            i64 k = 0;
            for (; k + LANES <= t.length; k += LANES) {
                Vector sum = AT(out + k);
                UNROLLED for (int j = 0; j < FEW; j++)
                    if (j < count) {
                        PREFETCH(line[j] + k * size + later);
                        sum += share[j] * elements(line[j] + k * size, kind, 0);
                    }
                AT(out + k) = sum;
            }
            for (; k < t.length; k++)
                for (i64 j = 0; j < count; j++) out[k] += x[j * apart] * element(line[j] + k * size, kind, 0);
        }
    }
}
