//! `corral stack` and `corral migrate`: reduce SEG-Y traces to a section on a surface grid.
//!
//! | Stage | File | Output |
//! |---|---|---|
//! | Stack or migrate each group of traces | `stack`, `migration` | Partial sums for each grid node |
//! | Add the partial sums, in a tree of stages | `reduce` | The total sums |
//! | Divide by the fold or the illumination | `normalize` | The section |
//! | Resample the velocity model (migration only) | `velocity` | The velocity on the image's grid |

mod job;
mod kernels;
mod migration;
mod migration_plan;
mod model;
mod model_grid;
mod normalize;
mod plan;
mod records;
mod reduce;
mod results;
mod settings;
mod spec;
mod stack;
mod stack_plan;
mod survey;
mod velocity;
mod virtual_segy;

pub(crate) use self::job::SeismicJob;
pub use self::settings::{
    MigrationOptions, ModelSettings, SeismicSettings, StackOptions, VelocityUnit,
};
pub(crate) use self::spec::SeismicSpec;
pub use self::survey::name_findings;
pub(crate) use self::virtual_segy::open_virtual_segy;
