//! Tests of both kinds of storage, against closed forms and direct computation.

use std::ops::Range;

use corral_simd::Isa;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::{NO_CLUSTER, PointSet, RowShape, RowStatistics, StreamedFit, StreamedPoints};

fn fit_rows(values: &[f32], dimension_count: usize, cluster_count: u8, isa: Isa) -> StreamedFit {
    let shape = RowShape {
        point_count: values.len() / dimension_count,
        dimension_count,
    };
    let mut read_rows = |rows: Range<usize>, buffer: &mut [f32]| {
        buffer.copy_from_slice(&values[rows.start * dimension_count..rows.end * dimension_count]);
        Ok(())
    };
    let statistics = RowStatistics::compute(&mut read_rows, shape, isa).unwrap();
    StreamedPoints::new(&mut read_rows, &statistics, isa)
        .fit_clusters(cluster_count, &[0, 1, 2])
        .unwrap()
}

/// Returns the mean of each coordinate in each cluster, and the inertia about those means.
fn compute_means_and_inertia(values: &[f32], labels: &[u8], cluster_count: u8) -> (Vec<f64>, f64) {
    let width = values.len() / labels.len();
    let mut means = Vec::new();
    let mut inertia = 0.0;
    for cluster in 0..cluster_count {
        for dimension in 0..width {
            let members = (0..labels.len()).filter(|&point| labels[point] == cluster);
            let mut column: Vec<f64> = members
                .map(|point| values[point * width + dimension].into())
                .collect();
            column.retain(|value| !value.is_nan());
            let mean = column.iter().sum::<f64>() / column.len() as f64;
            inertia += column
                .iter()
                .map(|value| (value - mean).powi(2))
                .sum::<f64>();
            means.push(mean);
        }
    }
    (means, inertia)
}

#[test]
fn distant_clusters_are_found_in_order_of_size_on_every_instruction_set() {
    // Pairs of points, each 1 from its centre.
    let centres = [(0.0, 20), (100.0, 100), (300.0, 60)];
    let values: Vec<f32> = centres
        .iter()
        .flat_map(|&(centre, size)| (0..size).map(move |index| centre + [-1.0, 1.0][index % 2]))
        .collect();
    let points = PointSet::new(values.len(), &values);
    for isa in Isa::list_available() {
        let fit = fit_rows(&values, 1, 3, isa);
        assert_eq!(fit.centroids, [100.0, 300.0, 0.0]);
        let in_memory = points.evaluate_clustering(&points.run_k_means(3, 0, isa).0, isa);
        for clustering in [in_memory, fit.clustering] {
            assert_eq!(
                clustering.labels,
                [vec![2; 20], vec![0; 100], vec![1; 60]].concat()
            );
            assert_eq!(clustering.inertia, 180.0);
            assert!((clustering.davies_bouldin - (0.02 + 0.02 + 0.01) / 3.0).abs() < 1e-12);
        }
    }
}

#[test]
fn identical_points_form_one_cluster() {
    let isa = Isa::detect_fastest();
    let points = PointSet::new(3, &[]);
    let clustering = points.evaluate_clustering(&points.run_k_means(5, 0, isa).0, isa);
    assert_eq!(clustering.labels, [0; 3]);

    let fit = fit_rows(&[0.3; 8], 2, 2, isa);
    assert_eq!(fit.clustering.labels, [0; 4]);
    assert_eq!(format!("{:?}", fit.centroids), "[0.3, 0.3, NaN, NaN]");
}

#[test]
fn nan_coordinates_are_left_out_of_distances_and_means() {
    let nan = f32::NAN;
    let rows = [
        [1.0, 10.0, nan],
        [3.0, nan, nan],
        [2.0, 12.0, nan],
        [nan, nan, nan],
        [50.0, -20.0, 7.0],
        [nan, -22.0, 9.0],
    ];
    let fit = fit_rows(rows.as_flattened(), 3, 2, Isa::detect_fastest());
    assert_eq!(fit.clustering.labels, [0, 0, 0, NO_CLUSTER, 1, 1]);
    assert_eq!(
        format!("{:?}", fit.centroids),
        "[2.0, 11.0, NaN, 50.0, -21.0, 8.0]"
    );
    assert_eq!(fit.clustering.inertia, 8.0);
}

#[test]
fn no_single_move_lowers_the_inertia_of_a_fit() {
    let mut rng = SmallRng::seed_from_u64(21);
    for (point_count, width, cluster_count) in [(60, 3, 5), (40, 45, 4), (12, 8300, 3)] {
        let values: Vec<f32> = (0..point_count * width)
            .map(|_| rng.random_range(-1.0..1.0))
            .collect();
        let mut labels = fit_rows(&values, width, cluster_count, Isa::detect_fastest())
            .clustering
            .labels;
        let (_, inertia) = compute_means_and_inertia(&values, &labels, cluster_count);
        for point in 0..point_count {
            let label = labels[point];
            for cluster in 0..cluster_count {
                labels[point] = cluster;
                let (_, other) = compute_means_and_inertia(&values, &labels, cluster_count);
                assert!(
                    other > inertia * (1.0 - 1e-6),
                    "{width} columns, point {point}"
                );
            }
            labels[point] = label;
        }
    }
}

#[test]
fn fit_of_several_blocks_with_nan_is_exact_and_equal_on_every_instruction_set() {
    let width = 301;
    let mut rng = SmallRng::seed_from_u64(4);
    let mut values = Vec::new();
    for point in 0..500 {
        let offset = rng.random_range(0..3) as f32 / 8.0;
        values.extend((0..width).map(|_| offset + rng.random_range(-1.0..1.0)));
        if point % 3 == 0 {
            values[point * width + rng.random_range(0..width - 40)..][..40].fill(f32::NAN);
        }
    }
    let fit = fit_rows(&values, width, 4, Isa::detect_fastest());
    let labels = &fit.clustering.labels;
    let (means, inertia) = compute_means_and_inertia(&values, labels, 4);
    assert!((fit.clustering.inertia / inertia - 1.0).abs() < 1e-6);
    for (&actual, expected) in fit.centroids.iter().zip(&means) {
        assert!((f64::from(actual) - expected).abs() < 1e-6);
    }
    for (row, &label) in values.chunks(width).zip(labels) {
        let compute_distance = |mean: &[f64]| -> f64 {
            let differences = row.iter().zip(mean).map(|(&a, b)| f64::from(a) - b);
            differences.filter(|d| !d.is_nan()).map(|d| d * d).sum()
        };
        let distances: Vec<f64> = means.chunks(width).map(compute_distance).collect();
        assert!(
            distances
                .iter()
                .all(|&other| other >= distances[usize::from(label)])
        );
    }
    for isa in Isa::list_available() {
        let other = fit_rows(&values, width, 4, isa);
        assert_eq!(other.centroids, fit.centroids, "{}", isa.name());
        assert_eq!(other.clustering.inertia, fit.clustering.inertia);
    }
}
