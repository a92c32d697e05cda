//! Greedy k-means++. The first centre is a uniformly drawn point. Each further one is the best of a
//! few candidates, drawn in proportion to their squared distance from the nearest centre.

use corral_simd::Isa;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::arithmetic::sum_values;
use crate::points::Points;

/// The centres that one restart has chosen so far.
struct Seeding {
    rng: SmallRng,
    centres: Vec<f32>,
    /// Each point's squared distance from its nearest centre.
    squared_distances: Vec<f32>,
    inertia: f64,
}

/// Returns the number of candidates for each centre but the first.
pub fn count_candidates(cluster_count: usize) -> usize {
    2 + (cluster_count as f64).ln() as usize
}

/// Returns the concatenated initial centres for each of `seeds`.
pub fn choose_initial_centres<P: Points>(
    points: &mut P,
    cluster_count: usize,
    seeds: &[u64],
    isa: Isa,
) -> Result<Vec<Vec<f32>>, P::Error> {
    let create_seeding = |&seed| Seeding {
        rng: SmallRng::seed_from_u64(seed),
        centres: Vec::new(),
        squared_distances: vec![f32::INFINITY; points.point_count()],
        inertia: 0.0,
    };
    let mut seedings: Vec<Seeding> = seeds.iter().map(create_seeding).collect();
    for cluster in 0..cluster_count {
        let candidate_count = match cluster {
            0 => 1,
            _ => count_candidates(cluster_count),
        };
        let mut candidates = Vec::new();
        for seeding in &mut seedings {
            for _ in 0..candidate_count {
                candidates.push(points.read_centre(seeding.draw_point())?);
            }
        }
        let mut distances = points.compute_distances(&candidates)?;
        let groups = candidates
            .chunks(candidate_count)
            .zip(distances.chunks_mut(candidate_count));
        for (seeding, (candidates, distances)) in seedings.iter_mut().zip(groups) {
            seeding.add_best_candidate(candidates, distances, isa);
        }
    }
    Ok(Vec::from_iter(
        seedings.into_iter().map(|seeding| seeding.centres),
    ))
}

impl Seeding {
    fn draw_point(&mut self) -> usize {
        // This is drawn for the first centre too: every later draw depends on it.
        let target = self.rng.random::<f64>() * self.inertia;
        match find_cumulative_index(&self.squared_distances, target) {
            Some(point) if !self.centres.is_empty() => point,
            _ => {
                let point_count = self.squared_distances.len() as u32;
                self.rng.random_range(0..point_count) as usize
            }
        }
    }

    /// Adds the first of the `candidates` that leave the least inertia. `distances` has the points'
    /// squared distances from each, and is overwritten.
    fn add_best_candidate(
        &mut self,
        candidates: &[Vec<f32>],
        distances: &mut [Vec<f32>],
        isa: Isa,
    ) {
        let mut inertias = Vec::new();
        isa.dispatch_simd(
            #[inline(always)]
            || {
                for distances in distances.iter_mut() {
                    for (distance, &minimum) in distances.iter_mut().zip(&self.squared_distances) {
                        *distance = if *distance < minimum {
                            *distance
                        } else {
                            minimum
                        };
                    }
                    inertias.push(sum_values(distances));
                }
            },
        );
        let best = (0..candidates.len())
            .min_by(|&a, &b| inertias[a].total_cmp(&inertias[b]))
            .expect("there is at least one candidate");
        self.centres.extend(&candidates[best]);
        self.squared_distances = std::mem::take(&mut distances[best]);
        self.inertia = inertias[best];
    }
}

/// Returns the first index at which the running sum of `weights` exceeds `target`.
fn find_cumulative_index(weights: &[f32], target: f64) -> Option<usize> {
    let mut remainder = target;
    for (index, &weight) in weights.iter().enumerate() {
        remainder -= f64::from(weight);
        if remainder < 0.0 {
            return Some(index);
        }
    }
    None
}
