//! `corral correlate` with several values of `--dt`, which share the detection of spikes, or with
//! several bands, which share the transform of the epochs.

use anyhow::Result;
use corral_common::bail_usage;
use corral_coordinator::Variant;
use corral_dataset::Recording;
use corral_store::Input;
use serde_json::json;

use super::job::VariantsJob;
use super::naming::{format_length, round_value};
use crate::correlate::{
    BAND_INDEPENDENT_STAGES, CorrelateJob, CorrelateSettings, DT_INDEPENDENT_STAGES, Length,
    SeedMapJob,
};
use crate::nested::Sharing;
use crate::pipeline::Job;
use crate::placement::Planner;

/// Opens a finished recording, and creates its job. It has variants if `settings` have `dt_values`
/// or `bands`.
pub fn create_correlate_job(
    settings: CorrelateSettings,
    planner: &Planner,
) -> Result<Box<dyn Job>> {
    let opened = settings.open_recording(planner)?;
    create_correlate_job_for_recording(settings, opened, planner)
}

/// Like [`create_correlate_job`], for the result of [`CorrelateSettings::open_recording`].
pub fn create_correlate_job_for_recording(
    mut settings: CorrelateSettings,
    opened: (Recording, Input),
    planner: &Planner,
) -> Result<Box<dyn Job>> {
    if !settings.bands.is_empty() {
        return create_job_for_bands(settings, opened, planner);
    }
    if let Some(sphere) = settings.cleaning.seed_sphere {
        return Ok(Box::new(SeedMapJob::from_recording(
            settings, sphere, opened, planner,
        )?));
    }
    let dt_values = std::mem::take(&mut settings.dt_values);
    if dt_values.is_empty() {
        return Ok(Box::new(CorrelateJob::from_recording(
            settings, opened, planner,
        )?));
    }
    let mut variants: Vec<(Variant, Box<dyn Job>)> = Vec::new();
    for &dt in &dt_values {
        settings.measure.width = Some(dt);
        let job = CorrelateJob::from_recording(settings.clone(), opened.clone(), planner)?;
        variants.push((describe_variant(dt, &opened.0)?, Box::new(job)));
    }
    let sharing = Sharing::InputsAndStages(DT_INDEPENDENT_STAGES);
    let setting = ("dt_values", json!(dt_values));
    Ok(Box::new(VariantsJob::new(variants, sharing, setting)?))
}

fn create_job_for_bands(
    mut settings: CorrelateSettings,
    opened: (Recording, Input),
    planner: &Planner,
) -> Result<Box<dyn Job>> {
    let mut variants: Vec<(Variant, Box<dyn Job>)> = Vec::new();
    for band in &settings.bands {
        let variant = Variant {
            directory: band.format_label(),
            parameter: "band".to_owned(),
            value: json!(band.format_label()),
        };
        settings.measure.spectral.band = Some(band.clone());
        let job = CorrelateJob::from_recording(settings.clone(), opened.clone(), planner)?;
        variants.push((variant, Box::new(job)));
    }
    let sharing = match settings.measure.kind.get_estimator() {
        Some(_) => Sharing::InputsAndStages(BAND_INDEPENDENT_STAGES),
        // The band of an envelope is a filter, and each has its own margins.
        None => Sharing::Nothing,
    };
    let setting = ("bands", json!(settings.bands));
    Ok(Box::new(VariantsJob::new(variants, sharing, setting)?))
}

fn describe_variant(dt: Length, recording: &Recording) -> Result<Variant> {
    let seconds = match (dt, recording.sample_rate) {
        (Length::Time { seconds }, _) => seconds,
        (Length::Samples(count), Some(rate)) => count as f64 / rate,
        (Length::Samples(_), None) => bail_usage!(
            "several values of --dt need the sampling rate, which is not known\n  \
             help: give --rate in Hz"
        ),
    };
    Ok(Variant {
        directory: format!("dt-{}", format_length(dt)),
        parameter: "dt_s".to_owned(),
        value: json!(round_value(seconds)),
    })
}
