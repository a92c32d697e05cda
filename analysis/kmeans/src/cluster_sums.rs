//! The sums from which the clusters' means follow. They are updated when a point changes cluster.

/// The sum of each coordinate in each cluster, over the points in which it is not NaN.
pub struct ClusterSums {
    dimension_count: usize,
    /// Indexed by `cluster * dimension_count + dimension`.
    sums: Vec<f64>,
    /// The number of points in each cluster.
    sizes: Vec<f64>,
    /// The number of NaN values for each of `sums`.
    nan_counts: Vec<i32>,
}

impl ClusterSums {
    /// Creates the sums of empty clusters.
    pub fn new(cluster_count: usize, dimension_count: usize) -> Self {
        Self {
            dimension_count,
            sums: vec![0.0; cluster_count * dimension_count],
            sizes: vec![0.0; cluster_count],
            nan_counts: vec![0; cluster_count * dimension_count],
        }
    }

    /// Returns the number of points in each cluster.
    pub fn sizes(&self) -> &[f64] {
        &self.sizes
    }

    /// Adds a point without NaN to `cluster` if `sign` is 1, and removes it if `sign` is -1.
    #[inline(always)]
    pub fn add_point(&mut self, cluster: usize, sign: f64, values: impl Iterator<Item = f32>) {
        self.sizes[cluster] += sign;
        let sums = &mut self.sums[cluster * self.dimension_count..];
        for (sum, value) in sums.iter_mut().zip(values) {
            *sum += sign * f64::from(value);
        }
    }

    /// Like [`Self::add_point`], for a point that may contain NaN.
    #[inline(always)]
    pub fn add_incomplete_point(&mut self, cluster: usize, sign: f64, row: &[f32]) {
        let replace_nan = |&value: &f32| if value.is_nan() { 0.0 } else { value };
        self.add_point(cluster, sign, row.iter().map(replace_nan));
        let increment = sign as i32;
        let counts = &mut self.nan_counts[cluster * self.dimension_count..];
        for (count, value) in counts.iter_mut().zip(row) {
            *count = count.wrapping_add(if value.is_nan() { increment } else { 0 });
        }
    }

    /// Yields the sum and the number of values of each coordinate of each cluster.
    fn iterate_coordinates(&self) -> impl Iterator<Item = (f64, f64)> {
        let sums = self.sums.chunks_exact(self.dimension_count);
        let nan_counts = self.nan_counts.chunks_exact(self.dimension_count);
        sums.zip(nan_counts)
            .zip(&self.sizes)
            .flat_map(|((sums, nan_counts), size)| {
                let counts = nan_counts.iter().map(move |&count| size - f64::from(count));
                sums.iter().copied().zip(counts)
            })
    }

    /// Sets the concatenated `centres` to the means. A coordinate without values is not changed.
    pub fn write_means(&self, centres: &mut [f32]) {
        for (coordinate, (sum, count)) in centres.iter_mut().zip(self.iterate_coordinates()) {
            if count > 0.0 {
                *coordinate = (sum / count) as f32;
            }
        }
    }

    /// Returns the points' sum of squares minus the inertia about the clusters' means.
    pub fn compute_explained_squares(&self) -> f64 {
        let coordinates = self.iterate_coordinates().filter(|&(_, count)| count > 0.0);
        coordinates.map(|(sum, count)| sum * sum / count).sum()
    }

    /// Returns the amount by which the inertia changes if [`Self::add_incomplete_point`] is called
    /// with these arguments.
    #[inline(always)]
    pub fn compute_inertia_change(&self, cluster: usize, sign: f64, row: &[f32]) -> f64 {
        const LANES: usize = 8;
        let size = self.sizes[cluster];
        let compute_term = |value: f32, sum: f64, nan_count: i32| {
            let count = size - f64::from(nan_count);
            let difference = f64::from(value) * count - sum;
            let denominator = count * (count + sign);
            let term = difference * difference / denominator;
            // A NaN value adds nothing, and neither does a coordinate's first or last value.
            if (term > 0.0) & (denominator > 0.0) {
                term
            } else {
                0.0
            }
        };
        let start = cluster * self.dimension_count;
        let (values, last_values) = row.as_chunks::<LANES>();
        let (sums, last_sums) = self.sums[start..][..row.len()].as_chunks::<LANES>();
        let (counts, last_counts) = self.nan_counts[start..][..row.len()].as_chunks::<LANES>();
        let mut totals = [0.0; LANES];
        for ((values, sums), counts) in values.iter().zip(sums).zip(counts) {
            for lane in 0..LANES {
                totals[lane] += compute_term(values[lane], sums[lane], counts[lane]);
            }
        }
        let mut total: f64 = totals.iter().sum();
        for ((&value, &sum), &count) in last_values.iter().zip(last_sums).zip(last_counts) {
            total += compute_term(value, sum, count);
        }
        sign * total
    }
}
