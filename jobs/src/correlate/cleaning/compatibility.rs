//! The options that cannot be combined with cleaning.

use anyhow::Result;
use corral_common::bail_usage;
use corral_measures::Taper;

use crate::correlate::settings::CorrelateSettings;

/// The measures that do not depend on the time between samples.
const UNORDERED_MEASURES: [&str; 3] = ["pearson", "spearman", "partial"];

impl CorrelateSettings {
    /// Fails if a cleaning option conflicts with another option, whatever the recording.
    pub fn check_cleaning(&self) -> Result<()> {
        let Some(flag) = self.cleaning.find_first_flag() else {
            return Ok(());
        };
        let measure = &self.measure;
        let measure_name = measure.kind.to_string();
        let measure_flag = format!("--measure {measure_name}");
        let conditioning = &self.conditioning;
        check_conflicts(
            flag,
            "it works on the whole series of a signal",
            &[
                ("--follow", self.follow.is_some()),
                (&measure_flag, measure.uses_spikes()),
            ],
        )?;
        if self.cleaning.seed_sphere.is_some() {
            check_conflicts(
                "--seed-sphere",
                "it gives one Pearson's r for each voxel, and no matrix",
                &[
                    ("--atlas", self.source.options.atlas.is_some()),
                    (&measure_flag, measure_name != "pearson"),
                    ("--surrogates", measure.surrogate_count > 0),
                    ("--threshold or --density", self.network.is_some()),
                    ("--max-lag", measure.max_lag.is_some()),
                    ("--taper", measure.taper.is_some()),
                    ("--events", self.events.is_some()),
                    ("--pitch", self.pitch.is_some()),
                    ("--tile", self.tile.is_some()),
                    ("--reference", conditioning.reference.is_some()),
                    ("--decimate", conditioning.decimate.is_some()),
                    ("--keep-series", self.cleaning.keep_series),
                ],
            )?;
        }
        if self.cleaning.scrub.is_none() {
            return Ok(());
        }
        let has_taper = measure.taper.is_some();
        check_conflicts(
            "--scrub",
            "the samples that it leaves are not evenly spaced",
            &[
                (
                    &measure_flag,
                    !UNORDERED_MEASURES.contains(&measure_name.as_str()),
                ),
                ("--max-lag", measure.max_lag.is_some()),
                ("--reference", conditioning.reference.is_some()),
                ("--decimate", conditioning.decimate.is_some()),
                (
                    "a list of --taper weights",
                    matches!(measure.taper, Some(Taper::Weights(_))),
                ),
                (
                    "both --taper and --surrogates",
                    has_taper && measure.surrogate_count > 0,
                ),
                (
                    &format!("both --taper and {measure_flag}"),
                    has_taper && !measure.kind.is_additive(),
                ),
            ],
        )
    }
}

/// Fails if any of `conflicts` is set. Each is the name of an option, and whether it is set.
fn check_conflicts(flag: &str, reason: &str, conflicts: &[(&str, bool)]) -> Result<()> {
    if let Some((other, _)) = conflicts.iter().find(|(_, is_set)| *is_set) {
        bail_usage!("{flag} cannot be used with {other}, because {reason}");
    }
    Ok(())
}
