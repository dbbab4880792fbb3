/* What every compiled plan shares: the loop over its steps, and a thread pool. */

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "runtime.h"

enum { MAX_THREADS = 64, PAGE_BYTES = 4096 };

/* ---- Each thread's memory for routines ---- */

static pthread_key_t scratch_key;
static _Thread_local size_t scratch_bytes;

static char *scratch(size_t bytes) {
    void *memory = pthread_getspecific(scratch_key);
    if (memory && bytes <= scratch_bytes) return memory;
    free(memory);
    scratch_bytes = (size_t)rounded((int64_t)bytes + 1, PAGE_BYTES);
    if (posix_memalign(&memory, PAGE_BYTES, scratch_bytes)) memory = NULL;
    pthread_setspecific(scratch_key, memory);
    return memory;
}

/* ---- The pool ----
 * A job has one part for each thread. A thread takes its own part first, so that data stays in its
 * cache from step to step, and then any part that nobody has started, so that a thread which is
 * asleep or has no core delays nothing. */

static struct {
    pthread_mutex_t owner, sleep_lock;
    pthread_cond_t wake;
    int threads, started;
    Kernel kernel;
    char *const *args;
    int64_t tasks;
    atomic_int sleepers;
    _Alignas(64) atomic_ullong job;
    _Alignas(64) atomic_int finished;
    struct { _Alignas(64) atomic_ullong job; } claimed[MAX_THREADS];
} pool;

static void relax(unsigned spins) {
    if (spins % 256 == 255) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void take_parts(int self, unsigned long long job) {
    for (int i = 0; i < pool.threads; i++) {
        int part = (self + i) % pool.threads;
        unsigned long long before = job - 1;
        if (atomic_load(&pool.claimed[part].job) != before) continue;
        if (!atomic_compare_exchange_strong(&pool.claimed[part].job, &before, job)) continue;
        int64_t begin = pool.tasks * part / pool.threads;
        int64_t end = pool.tasks * (part + 1) / pool.threads;
        if (begin < end) pool.kernel(pool.args, begin, end);
        atomic_fetch_add(&pool.finished, 1);
    }
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Spin for long enough to bridge the Python between two calls, then sleep. */
static unsigned long long next_job(unsigned long long last) {
    double deadline = seconds() + 1e-3;
    for (unsigned spins = 0; atomic_load(&pool.job) == last; spins++) {
        relax(spins);
        if (spins % 256 == 255 && seconds() > deadline) {
            pthread_mutex_lock(&pool.sleep_lock);
            atomic_fetch_add(&pool.sleepers, 1);
            while (atomic_load(&pool.job) == last) pthread_cond_wait(&pool.wake, &pool.sleep_lock);
            atomic_fetch_sub(&pool.sleepers, 1);
            pthread_mutex_unlock(&pool.sleep_lock);
        }
    }
    return atomic_load(&pool.job);
}

static void *work(void *self) {
    for (unsigned long long job = next_job(0); (intptr_t)self < pool.threads; job = next_job(job))
        take_parts((int)(intptr_t)self, job);
    return NULL;
}

static _Thread_local int owns_pool;

static void share(Kernel kernel, char *const *args, int64_t tasks) {
    if (!owns_pool || tasks < 2) {
        kernel(args, 0, tasks);
        return;
    }
    for (; pool.started < pool.threads; pool.started++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, work, (void *)(intptr_t)pool.started) == 0)
            pthread_detach(thread);
    }
    pool.kernel = kernel, pool.args = args, pool.tasks = tasks;
    atomic_store(&pool.finished, 0);
    unsigned long long job = atomic_fetch_add(&pool.job, 1) + 1;
    if (atomic_load(&pool.sleepers)) {
        pthread_mutex_lock(&pool.sleep_lock);
        pthread_cond_broadcast(&pool.wake);
        pthread_mutex_unlock(&pool.sleep_lock);
    }
    take_parts(0, job);
    for (unsigned spins = 0; atomic_load(&pool.finished) < pool.threads; spins++) relax(spins);
}

/* While a plan's threads call BLAS, BLAS must not start threads of its own. */
static struct {
    int (*get)(void);
    void (*set)(int);
    int users, before;
    pthread_mutex_t lock;
} blas = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void hold_blas(int change) {
    pthread_mutex_lock(&blas.lock);
    if (blas.users == 0) blas.before = blas.get(), blas.set(1);
    blas.users += change;
    if (blas.users == 0) blas.set(blas.before);
    pthread_mutex_unlock(&blas.lock);
}

/* Also run in the child of a fork, which has none of the parent's threads. */
static void reset_pool(void) {
    int threads = pool.threads;
    memset(&pool, 0, sizeof pool);
    pool.threads = threads, pool.started = 1;
    pthread_mutex_init(&pool.owner, NULL);
    pthread_mutex_init(&pool.sleep_lock, NULL);
    pthread_cond_init(&pool.wake, NULL);
    pthread_mutex_init(&blas.lock, NULL);
}

/* ---- The interface ---- */

Runtime tt_services = {.share = share, .scratch = scratch};

void tt_start(int threads, int (*get_blas_threads)(void), void (*set_blas_threads)(int)) {
    if (pool.threads) return;
    pool.threads = tt_services.threads = (int)least(threads, MAX_THREADS);
    blas.get = get_blas_threads, blas.set = set_blas_threads;
    reset_pool();
    pthread_key_create(&scratch_key, free);
    pthread_atfork(NULL, NULL, reset_pool);
}

/* Threads beyond this many end at the next job. */
void tt_limit(int threads) {
    pthread_mutex_lock(&pool.owner);
    pool.threads = tt_services.threads = (int)least(threads, pool.threads);
    pthread_mutex_unlock(&pool.owner);
}

/* A program is the number of steps, whether any calls BLAS, and then for each step its kernel, its
 * number of tasks, whether threads share them, its number of arguments, and a slot and a byte
 * offset for each of those.
 * A step that threads do not share may run a program itself, and the pool serves that too.
 * The result is 0, OUT_OF_MEMORY, or the number, from 1, of the step that stopped the plan. */
int64_t tt_run(const int64_t *program, char *const *slots) {
    int64_t steps = *program++, holds_blas = *program++ && blas.set, stopped = 0;
    int takes_pool = !owns_pool && pool.threads > 1 && pthread_mutex_trylock(&pool.owner) == 0;
    if (takes_pool) owns_pool = 1;
    if (holds_blas) hold_blas(1);
    for (int64_t step = 1; step <= steps && !stopped; step++) {
        Kernel kernel = (Kernel)(intptr_t)*program++;
        int64_t tasks = *program++, shared = *program++, count = *program++;
        char *args[count + 1];
        for (int64_t i = 0; i < count; i++, program += 2) args[i] = slots[program[0]] + program[1];
        if (shared && tasks > 1) share(kernel, args, tasks);
        else if ((stopped = kernel(args, 0, tasks)) > 0) stopped = step;
    }
    if (holds_blas) hold_blas(-1);
    if (takes_pool) owns_pool = 0, pthread_mutex_unlock(&pool.owner);
    return stopped;
}

/* A step that runs a program again and again. At each turn, some of the slots move to the next row
 * of their arguments. A conditional loop stops once its first argument is false. */
typedef struct {
    int64_t length, reverse, conditional, first_slot, count;
    int64_t strides[];
} Loop;

int tt_loop(char *const *args, int64_t begin, int64_t end) {
    const Loop *loop = (const Loop *)args[0];
    char **slots = (char **)args[2], *const *rows = args + 4;
    int64_t *stopped = (int64_t *)args[3];
    for (int64_t turn = 0; turn < loop->length && (!loop->conditional || *rows[0]); turn++) {
        int64_t row = loop->reverse ? loop->length - 1 - turn : turn;
        for (int64_t i = 0; i < loop->count; i++)
            slots[loop->first_slot + i] = rows[i] + row * loop->strides[i];
        if ((*stopped = tt_run((const int64_t *)args[1], slots)))
            return *stopped > 0 ? 1 : OUT_OF_MEMORY;
    }
    return 0;
}

/* A step whose tasks are rows. It runs several kernels in turn on a few rows at a time, so that those
 * stay in cache. The kernels' arguments follow its first, one kernel's after another's. */
typedef struct {
    int64_t row_length, count;
    struct { int64_t kernel, arguments; } members[];
} Rows;

int tt_rows(char *const *args, int64_t begin, int64_t end) {
    const Rows *rows = (const Rows *)args[0];
    const int64_t few = most(4096 / most(rows->row_length, 1), 1);
    for (int64_t top = begin; top < end; top += few) {
        char *const *theirs = args + 1;
        for (int64_t i = 0; i < rows->count; theirs += rows->members[i++].arguments)
            ((Kernel)(intptr_t)rows->members[i].kernel)(theirs, top, least(top + few, end));
    }
    return 0;
}
