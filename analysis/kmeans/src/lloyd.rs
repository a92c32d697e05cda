//! Lloyd's algorithm, for several restarts at once.

use corral_simd::Isa;

use crate::points::{Points, Restart};
use crate::seeding::choose_initial_centres;

/// The most passes over the points that an iteration makes.
pub const MAX_ITERATIONS: usize = 300;

/// Runs k-means from each of `seeds`. A restart has converged when its centres' squared movements
/// sum to no more than `tolerance`. Its result does not depend on the other seeds.
pub fn run_restarts<P: Points>(
    points: &mut P,
    cluster_count: usize,
    seeds: &[u64],
    tolerance: f64,
    isa: Isa,
) -> Result<Vec<Restart>, P::Error> {
    let initial_centres = choose_initial_centres(points, cluster_count, seeds, isa)?;
    let create_restart = |centres| Restart::new(centres, cluster_count, points.point_count());
    let mut restarts: Vec<Restart> = initial_centres.into_iter().map(create_restart).collect();
    let mut unconverged = Vec::from_iter(&mut restarts);
    for _ in 0..MAX_ITERATIONS {
        points.assign_points(&mut unconverged)?;
        unconverged.retain_mut(|restart| restart.update_centres() > tolerance);
        if unconverged.is_empty() {
            break;
        }
    }
    Ok(restarts)
}
