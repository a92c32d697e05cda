//! The JSON settings of BRW version 4, as BrainWave 5 and BrainWave 6 write them.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::formats::hdf5::file::{Hdf5Reader, parse_number_attribute};

/// BrainWave 5's settings, then BrainWave 6's.
const JSON_DATASETS: [&str; 2] = ["/ExperimentSettings", "/ExperimentInfo"];

pub struct Settings {
    pub sample_rate: f64,
    /// In microvolts per step. Not finite if the file has no calibration, like the next two.
    pub gain: f64,
    /// In microvolts.
    pub offset: f64,
    pub digital_limits: [f64; 2],
    /// BrainWave 6 lists the stored electrodes of all wells here.
    pub plate_electrodes: Option<Vec<f64>>,
}

impl Settings {
    pub fn read(reader: &Hdf5Reader) -> Result<Self> {
        let mut documents = Vec::new();
        for path in JSON_DATASETS
            .into_iter()
            .filter(|path| reader.has_member(path))
        {
            let json = reader.read_strings(path)?.concat();
            let document = serde_json::from_str::<Value>(&json);
            documents.push(document.with_context(|| format!("its settings {path} are corrupt"))?);
        }
        let find_value = |pointer: &str| documents.iter().find_map(|json| json.pointer(pointer));
        // BrainWave 5 repeats the main settings as attributes of the root.
        let find_number = |pointers: &[&str], attribute: &str| {
            let mut values = pointers.iter().filter_map(|pointer| find_value(pointer));
            values
                .find_map(Value::as_f64)
                .or_else(|| parse_number_attribute(reader.read_attribute("", attribute)))
        };
        let find_limit = |name: &str, suffix: &str| {
            let version_5 = format!("/ValueConverter/{name}");
            let version_6 = format!("/SignalConverter/DigitalToAnalogConverter/{name}{suffix}");
            find_number(&[&version_5, &version_6], name).unwrap_or(f64::NAN)
        };

        let rate_pointers = [
            "/TimeConverter/FrameRate",
            "/SignalConverter/SampleToTimeConverter/FrameRateHertz",
            // Some releases of BrainWave 6 misspell it.
            "/SignalConverter/SampleToTimeConverter/FrameRateHerz",
        ];
        let sample_rate = find_number(&rate_pointers, "SamplingRate")
            .context("its settings give no frame rate")?;
        let digital_min = find_limit("MinDigitalValue", "");
        let digital_max = find_limit("MaxDigitalValue", "");
        let analog_min = find_limit("MinAnalogValue", "MicroVolt");
        let analog_max = find_limit("MaxAnalogValue", "MicroVolt");
        let scale = find_value("/ValueConverter/ScaleFactor").and_then(Value::as_f64);
        let gain = scale.unwrap_or(1.0) * (analog_max - analog_min) / (digital_max - digital_min);
        Ok(Self {
            sample_rate,
            gain,
            offset: analog_min - gain * digital_min,
            digital_limits: [digital_min, digital_max],
            plate_electrodes: find_value("/CorePlateData/StoredPlateElIdxs")
                .and_then(Value::as_array)
                .and_then(|indices| indices.iter().map(Value::as_f64).collect()),
        })
    }
}
