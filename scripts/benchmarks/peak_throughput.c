// Prints one core's int16 and float32 multiply-adds per second, with all operands in registers.
#include <stdio.h>
#include <time.h>

#if defined(__AVX512VNNI__)
#define LANE_COUNT 16
#define INTEGER_MULTIPLY_ADD "vpdpwssd %%zmm14, %%zmm15, %%zmm\\r"
#define FLOAT_MULTIPLY_ADD "vfmadd231ps %%zmm14, %%zmm15, %%zmm\\r"
#elif defined(__AVX2__)
#define LANE_COUNT 8
#define INTEGER_MULTIPLY_ADD "vpmaddwd %%ymm14, %%ymm15, %%ymm13; vpaddd %%ymm13, %%ymm\\r, %%ymm\\r"
#define FLOAT_MULTIPLY_ADD "vfmadd231ps %%ymm14, %%ymm15, %%ymm\\r"
#else
#error "measuring the peak throughput requires x86-64 with AVX2 or AVX-512 VNNI"
#endif

#define ITERATION_COUNT 200000000L
// Sets `rate` to the 32-bit lanes per second that `instruction` processes, on 12 independent accumulators.
#define MEASURE_RATE(instruction, rate) do { \
    long start_time = get_nanoseconds(); \
    __asm__ volatile("vzeroall"); \
    for (long iteration = 0; iteration < ITERATION_COUNT; iteration++) \
        __asm__ volatile(".irp r,0,1,2,3,4,5,6,7,8,9,10,11\n" instruction "\n.endr" ::: "memory"); \
    rate = ITERATION_COUNT * 12 * LANE_COUNT * 1000 / (get_nanoseconds() - start_time) * 1000000; \
} while (0)

static __attribute__((noipa)) long get_nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

int main(void) {
    long integer_rate;
    long float_rate;
    MEASURE_RATE(INTEGER_MULTIPLY_ADD, integer_rate);
    MEASURE_RATE(FLOAT_MULTIPLY_ADD, float_rate);
    // A 32-bit lane holds two int16 products.
    printf("%ld %ld\n", 2 * integer_rate, float_rate);
}
