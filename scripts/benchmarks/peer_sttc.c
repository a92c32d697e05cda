// Computes the spike time tiling coefficient pair by pair, on every core.
//
//     peer_sttc CHANNEL_COUNT SAMPLE_COUNT DT [SURROGATE_COUNT] < spikes.csv > matrix.raw
//
// The input has a header line and "channel,sample" rows, each channel's in time order. The output is a
// square float32 matrix. Its upper triangle has the coefficients, and its lower triangle counts the circularly
// shifted surrogates that reach them.
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    long *times;
    long spike_count;
    // The fraction of the recording that is within dt of a spike.
    double tiled_fraction;
} SpikeTrain;

static void append_spike(SpikeTrain *train, long time) {
    // The capacity doubles whenever the new count is a power of two.
    long new_count = train->spike_count + 1;
    if ((train->spike_count & new_count) == 0) {
        train->times = realloc(train->times, 2 * new_count * sizeof(long));
    }
    train->times[train->spike_count] = time;
    train->spike_count = new_count;
}

static double compute_tiled_fraction(const SpikeTrain *train, long sample_count, long dt) {
    double fraction = 0;
    long end = 0;
    for (long index = 0; index < train->spike_count; index++) {
        long time = train->times[index];
        long start = time - dt > end ? time - dt : end;
        end = time + dt < sample_count ? time + dt : sample_count;
        fraction += (double)(end - start) / sample_count;
    }
    return fraction;
}

// Returns (P - T) / (1 - P T), where P is the fraction of the spikes of `a` that are within dt of a
// spike of `b`, and T is the tiled fraction of `b`.
static double compute_term(const SpikeTrain *a, const SpikeTrain *b, long dt) {
    long coincident_count = 0;
    long b_index = 0;
    for (long a_index = 0; a_index < a->spike_count; a_index++) {
        long time = a->times[a_index];
        while (b_index < b->spike_count && b->times[b_index] < time - dt) b_index++;
        coincident_count += b_index < b->spike_count && b->times[b_index] <= time + dt;
    }
    double coincident_fraction = (double)coincident_count / a->spike_count;
    return (coincident_fraction - b->tiled_fraction) / (1 - coincident_fraction * b->tiled_fraction);
}

static float compute_sttc(const SpikeTrain *a, const SpikeTrain *b, long dt) {
    return (compute_term(a, b, dt) + compute_term(b, a, dt)) / 2;
}

// Shifts `train` circularly by a random number of samples.
static void shift_train(SpikeTrain *train, long sample_count, long dt) {
    long shift = random() % sample_count;
    long wrapped_count = 0;
    for (long index = 0; index < train->spike_count; index++) {
        wrapped_count += train->times[index] + shift >= sample_count;
    }
    long *times = malloc(train->spike_count * sizeof(long));
    for (long index = 0; index < train->spike_count; index++) {
        times[(index + wrapped_count) % train->spike_count] = (train->times[index] + shift) % sample_count;
    }
    free(train->times);
    train->times = times;
    train->tiled_fraction = compute_tiled_fraction(train, sample_count, dt);
}

int main(int argc, char **argv) {
    // The scanf skips the header.
    if (argc < 4 || scanf("%*s") == EOF) return 2;
    long channel_count = atol(argv[1]);
    long sample_count = atol(argv[2]);
    long dt = atol(argv[3]);
    long surrogate_count = argc > 4 ? atol(argv[4]) : 0;

    SpikeTrain *trains = calloc(channel_count, sizeof(SpikeTrain));
    char line[64];
    while (fgets(line, sizeof line, stdin)) {
        char *separator;
        long channel = strtol(line, &separator, 10);
        if (*separator == ',') append_spike(&trains[channel], atol(separator + 1));
    }
    for (long channel = 0; channel < channel_count; channel++) {
        trains[channel].tiled_fraction = compute_tiled_fraction(&trains[channel], sample_count, dt);
    }

    float *matrix = calloc(channel_count * channel_count, sizeof(float));
#pragma omp parallel for schedule(dynamic)
    for (long row = 0; row < channel_count; row++) {
        for (long column = row + 1; column < channel_count; column++) {
            matrix[row * channel_count + column] = compute_sttc(&trains[row], &trains[column], dt);
        }
    }
    for (long surrogate = 0; surrogate < surrogate_count; surrogate++) {
#pragma omp parallel for
        for (long channel = 0; channel < channel_count; channel++) {
            shift_train(&trains[channel], sample_count, dt);
        }
#pragma omp parallel for schedule(dynamic)
        for (long row = 0; row < channel_count; row++) {
            for (long column = row + 1; column < channel_count; column++) {
                float value = compute_sttc(&trains[row], &trains[column], dt);
                matrix[column * channel_count + row] += value >= matrix[row * channel_count + column];
            }
        }
    }
    return fwrite(matrix, sizeof(float), channel_count * channel_count, stdout) == 0;
}
