//! NWB in both containers, and the other layouts of Zarr.

mod commands;
mod damage;
mod fixtures;
mod nwb;
