//! The geometry of source and receiver positions.

use serde::{Deserialize, Serialize};

/// Points count as a line along x if their extent in y is at most this fraction of that in x.
const MAX_LINE_ASPECT_RATIO: f64 = 0.05;

pub fn compute_distance(from: [f64; 2], to: [f64; 2]) -> f64 {
    (to[0] - from[0]).hypot(to[1] - from[1])
}

/// An axis-aligned bounding box.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    /// The smallest x and y.
    #[serde(rename = "low")]
    pub min: [f64; 2],
    /// The largest x and y.
    #[serde(rename = "high")]
    pub max: [f64; 2],
}

impl Extent {
    /// Creates the box that contains only `point`.
    pub fn from_point(point: [f64; 2]) -> Self {
        Self {
            min: point,
            max: point,
        }
    }

    /// Returns the smallest box that contains both boxes.
    pub fn union(self, other: Self) -> Self {
        Self {
            min: [0, 1].map(|axis| self.min[axis].min(other.min[axis])),
            max: [0, 1].map(|axis| self.max[axis].max(other.max[axis])),
        }
    }

    /// Returns the lengths along x and y.
    pub fn lengths(&self) -> [f64; 2] {
        [0, 1].map(|axis| self.max[axis] - self.min[axis])
    }

    /// Returns whether the box is narrow enough to count as a line along x.
    pub fn is_line(&self) -> bool {
        let [x_length, y_length] = self.lengths();
        y_length <= MAX_LINE_ASPECT_RATIO * x_length
    }

    /// Returns whether all coordinates are 0, which means that the header fields were not set.
    pub fn is_unset(&self) -> bool {
        *self == Self::from_point([0.0; 2])
    }
}

/// The lowest and the highest of some elevations in metres, if any is known.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ElevationRange(pub Option<[f64; 2]>);

impl ElevationRange {
    /// Ignores each elevation that is 0, which in a header means unknown.
    pub fn from_elevations(elevations: [f64; 2]) -> Self {
        elevations
            .into_iter()
            .filter(|&elevation| elevation != 0.0)
            .map(|elevation| Self(Some([elevation; 2])))
            .fold(Self(None), Self::union)
    }

    /// Returns the smallest range that contains both ranges.
    pub fn union(self, other: Self) -> Self {
        Self(match (self.0, other.0) {
            (Some([min, max]), Some([other_min, other_max])) => {
                Some([min.min(other_min), max.max(other_max)])
            }
            (range, None) | (None, range) => range,
        })
    }
}

/// Returns whether `points` form parallel lines, however close, and not one crooked line: a path
/// through them in order of x then travels further in y than in x.
pub fn is_swath(points: impl Iterator<Item = [f64; 2]>) -> bool {
    let mut points: Vec<_> = points.collect();
    points.sort_by(|left, right| {
        left[0]
            .total_cmp(&right[0])
            .then(left[1].total_cmp(&right[1]))
    });
    let [x_travel, y_travel] = [0, 1].map(|axis| {
        points
            .array_windows()
            .map(|[previous, next]| (next[axis] - previous[axis]).abs())
            .sum::<f64>()
    });
    y_travel > x_travel
}
