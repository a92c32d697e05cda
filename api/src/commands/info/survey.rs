//! Summarises the acquisition geometry of SEG-Y files.

use corral_common::format_thousands;
use corral_dataset::segy::{Extent, Survey, list_segy_files};
use corral_dataset::{Finding, Source};
use corral_jobs::seismic::name_findings;
use corral_store::{DatasetKind, StoreRegistry};
use serde_json::{Map, Value, json};

/// The combined geometry of one or more SEG-Y files.
pub struct SurveySummary {
    trace_count: u64,
    survey: Survey,
    /// Each message starts with the path of its file.
    pub findings: Vec<Finding>,
}

impl SurveySummary {
    /// Returns `None` unless `source` is a valid SEG-Y file, or a directory of them.
    pub fn read(source: &Source, stores: &StoreRegistry) -> Option<Self> {
        let mut file_summaries = Vec::new();
        for path in list_segy_files(std::slice::from_ref(&source.path), stores).ok()? {
            let file_source = Source {
                path,
                ..source.clone()
            };
            let (recording, _) = stores
                .open_recording(&file_source, DatasetKind::Survey)
                .ok()?;
            let (layout, survey) = recording.survey?;
            file_summaries.push(Self {
                trace_count: layout.trace_count,
                survey,
                findings: name_findings(&file_source.path, recording.info.findings),
            });
        }
        file_summaries.into_iter().reduce(|total, file| Self {
            trace_count: total.trace_count + file.trace_count,
            survey: total.survey.merge(file.survey),
            findings: [total.findings, file.findings].concat(),
        })
    }

    /// Returns the keys that a survey adds to `corral info --json`.
    pub fn to_json(&self) -> Map<String, Value> {
        let mut object = Map::new();
        object.insert("shots".to_owned(), self.survey.shots.len().into());
        object.insert("traces".to_owned(), self.trace_count.into());
        object.insert("dead_traces".to_owned(), self.dead_trace_count().into());
        object.insert(
            "auxiliary_traces".to_owned(),
            self.survey.auxiliary_trace_count.into(),
        );
        object.insert("trace_codes".to_owned(), json!(self.survey.trace_codes));
        object.insert("elevations".to_owned(), json!(self.survey.elevations));
        for (name, Extent { min, max }) in self.named_extents() {
            object.insert(
                name.to_owned(),
                json!({ "x": [min[0], max[0]], "y": [min[1], max[1]] }),
            );
        }
        object
    }

    /// Returns the lines that a survey adds to `corral info`.
    pub fn format_lines(&self) -> Vec<String> {
        let mut lines = vec![
            format!(
                "shots     {}",
                format_thousands(self.survey.shots.len() as u64)
            ),
            format!(
                "traces    {}, of which {} are dead and {} auxiliary",
                format_thousands(self.trace_count),
                format_thousands(self.dead_trace_count()),
                format_thousands(self.survey.auxiliary_trace_count)
            ),
        ];
        for (name, extent) in self.named_extents() {
            if !extent.is_unset() {
                let [min_x, min_y] = extent.min;
                let [max_x, max_y] = extent.max;
                lines.push(format!(
                    "{name:10}x from {min_x} to {max_x} m, y from {min_y} to {max_y} m"
                ));
            }
        }
        if let Some([min, max]) = self.survey.elevations.0 {
            lines.push(format!("elevation from {min:.1} to {max:.1} m"));
        }
        lines
    }

    /// "Dead" is SEG-Y's term for a trace that is marked as unusable.
    fn dead_trace_count(&self) -> u64 {
        self.trace_count - self.survey.live_trace_count - self.survey.auxiliary_trace_count
    }

    fn named_extents(&self) -> [(&'static str, Extent); 3] {
        [
            ("sources", self.survey.sources),
            ("receivers", self.survey.receivers),
            ("midpoints", self.survey.midpoints),
        ]
    }
}
