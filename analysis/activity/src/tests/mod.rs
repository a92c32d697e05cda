//! Tests of the whole analysis.

mod automatic;
mod explicit;
mod simulation;
