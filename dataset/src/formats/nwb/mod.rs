//! Neurodata Without Borders, stored as HDF5 or as Zarr.

mod electrodes;
mod events;
mod schema;
mod series;
mod units;

pub use self::events::read_trials;
pub use self::schema::is_nwb;
pub use self::series::read_stream;
pub use self::units::read_units;
