/* What runtime.c offers to routines: the functions, such as a matrix product, that take their sizes
 * as arguments and so are built once. A routine's first argument is the numbers that describe
 * its work, and it shares that among threads itself. */

#include <stddef.h>
#include <stdint.h>

/* A kernel does the tasks from `begin` up to `end`. It returns 1 or OUT_OF_MEMORY to stop the plan. */
typedef int (*Kernel)(char *const *args, int64_t begin, int64_t end);

enum { OUT_OF_MEMORY = -1 };

typedef struct {
    int threads;
    /* Runs a kernel's tasks on the pool, or on this thread if another has the pool. */
    void (*share)(Kernel kernel, char *const *args, int64_t tasks);
    /* This thread's memory, aligned to a page and good until the next call. NULL if there is none. */
    char *(*scratch)(size_t bytes);
} Runtime;

const Runtime *tt_runtime; /* Whoever loads a routine sets this. */

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t magnitude(int64_t a) { return a < 0 ? -a : a; }
static inline int64_t blocks(int64_t count, int64_t size) { return (count + size - 1) / size; }
static inline int64_t rounded(int64_t count, int64_t size) { return blocks(count, size) * size; }
