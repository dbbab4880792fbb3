/* Copying a block of an operand, in any layout and dtype, to rows of REAL. */

INLINE REAL *destination(const Block *b, i64 o, i64 i) {
    return b->to + (b->row ? b->row[o] : o) * b->pitch + (size_t)i / WIDTH * b->panel + (size_t)i % WIDTH;
}

INLINE int are_evenly_spaced(const i64 *offsets, i64 count, i64 step) {
    i64 differences = 0;
    _Pragma("omp simd reduction(|:differences)")
    for (i64 i = 1; i < count; i++) differences |= offsets[i] - offsets[i - 1] - step;
    return !differences;
}

/* The elements from `first` up to `stop` of each row, one at a time. */
SEPARATE void pack_singly(const Block *block, i64 first, i64 stop) {
    const Block b = *block;
    const int kind = b.source.kind, same = are_evenly_spaced(b.inner + first, stop - first, 0);
    for (i64 o = 0; o < b.outers; o++)
        for (i64 i = first; i < stop; i += LANES) {
            const char *from = b.source.start + b.outer[o];
            const i64 *inner = b.inner + i, count = least(LANES, stop - i);
            REAL *to = destination(&b, o, i);
            if (count == LANES && same) AT(to) = repeated(element(from + *inner, kind, b.source.gap));
            else if (count == LANES && kind == PLAIN)
                UNROLLED for (int j = 0; j < LANES; j++) to[j] = *(const Unaligned *)(from + inner[j]);
            else {
                AT(to) = (Vector){0};
                for (i64 j = 0; j < count; j++) to[j] = element(from + inner[j], kind, b.source.gap);
            }
        }
}

/* The vectors from `first` up to `stop` of each row, whose elements are neighbours in the source. */
SEPARATE void pack_runs(const Block *block, i64 first, i64 stop) {
    const Block b = *block;
    for (i64 o = 0; o < b.outers; o++) {
        const char *from = b.source.start + b.outer[o];
        const char *later = b.source.start + b.outer[least(o + 12, b.outers - 1)];
        REAL *to = destination(&b, o, 0);
        for (size_t i = first; i < stop; i += LANES) {
            PREFETCH(later + b.inner[i]);
            if (b.source.kind == PAIR) PREFETCH(later + b.inner[i] + b.source.gap);
            AT(to + i / WIDTH * b.panel + i % WIDTH) = elements(from + b.inner[i], b.source.kind, b.source.gap);
        }
    }
}

/* The last elements of each row, from `first` on, which are neighbours but fill no vector. */
SEPARATE void pack_ends(const Block *block, i64 first) {
    const Block b = *block;
    for (i64 o = 0; o < b.outers; o++)
        AT(destination(&b, o, first)) = first_lanes((const REAL *)(b.source.start + b.outer[o] + b.inner[first]), b.inners - first);
}

/* The rows from `first` up to `stop`, whose elements are all within the vector at `start`. */
typedef struct { i64 start; i32 first, stop; } Window;

INLINE void pack_window(const Block *b, Window window, i64 i, i64 later) {
    const i64 last = b->inners - i - 1, shift = __builtin_ctz(bytes_of(b->source.kind));
    const char *from = b->source.start + window.start;
    Vector square[LANES];
    for (int j = 0; j < LANES; j++) {
        const char *p = from + b->inner[i + least(j, last)];
        PREFETCH(p + later);
        square[j] = j <= last ? elements(p, b->source.kind, b->source.gap) : (Vector){0};
    }
    transpose(square);
    for (i64 o = window.first; o < window.stop; o++)
        AT(destination(b, o, i)) = square[(b->outer[o] - window.start) >> shift];
}

/* Where it is the rows that are neighbours in the source, squares are transposed in registers.
 * The result is 0 if they lie too far apart for that. */
SEPARATE int pack_transposed(const Block *block) {
    const Block b = *block;
    const i64 size = bytes_of(b.source.kind), reach = (LANES - 1) * size;
    const i64 low = b.outer[0], high = b.outer[b.outers - 1];
    if (high - low < reach || b.outers > LONGEST_SIDE) return 0;
    Window windows[LONGEST_SIDE];
    i64 count = 0;
    for (i32 o = 0; o < b.outers; count++) {
        if (b.outer[o] < low || b.outer[o] > high) return 0;
        Window window = {least(b.outer[o], high - reach), o, o};
        for (; o < b.outers; o++) {
            i64 distance = b.outer[o] - window.start;
            if (distance < 0 || distance > reach || distance & (size - 1)) break;
        }
        if (o == window.first) return 0;
        window.stop = o, windows[count] = window;
    }
    if (count * LANES > 4 * b.outers + 2 * LANES) return 0;
    /* The inner loop goes the way in which the source's elements are closer. */
    const i64 vectors = blocks(b.inners, LANES), apart = b.inner[b.inners > 1] - b.inner[0];
    const int across = magnitude(apart) < magnitude(windows[count > 1].start - low);
    const i64 later = across ? windows[count > 1].start - low : LANES * apart;
    for (i64 slow = 0; slow < (across ? count : vectors); slow++)
        for (i64 fast = 0; fast < (across ? vectors : count); fast++)
            pack_window(&b, windows[across ? slow : fast], (across ? fast : slow) * LANES, later);
    return 1;
}

SEPARATE int is_run(const Block *b, i64 i) {
    return i + LANES <= b->inners && are_evenly_spaced(b->inner + i, LANES, bytes_of(b->source.kind));
}

INLINE int is_end(const Block *b, i64 i) {
    const i64 count = b->inners - i;
    return b->source.kind == PLAIN && count < LANES && are_evenly_spaced(b->inner + i, count, REAL_BYTES);
}

SEPARATE void pack(const Block *b) {
    for (i64 i = 0, stop; b->outers && i < b->inners; i = stop) {
        const int run = is_run(b, i);
        for (stop = i + LANES; stop < b->inners && is_run(b, stop) == run;) stop += LANES;
        if (run) pack_runs(b, i, stop);
        else if (is_end(b, i)) pack_ends(b, i);
        else if (!i && b->inners > 2 && pack_transposed(b)) return;
        else pack_singly(b, i, least(stop, b->inners));
    }
}
