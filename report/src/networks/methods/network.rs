//! The sentences on the significance test, the edges, the metrics, the waves and the bursts.

use corral_common::{Sign, format_count, format_thousands};
use corral_network::EdgeCriterion;
use corral_results::table::read_columns;
use corral_results::{ACTIVITY_FILE, WAVES_FILE};
use serde_json::Value;

use super::{MethodsWriter, format_decimal, format_list, format_seconds};
use crate::networks::timeline::get_column;

impl MethodsWriter<'_> {
    pub(super) fn describe_surrogates(&self) -> Option<String> {
        let metadata = &self.reader.results.metadata;
        self.reader.rule.significance_level()?;
        // With `--surrogate-method auto`, only the summary records which method was used.
        let method = self.find_summary_line("surrogates: ");
        let method = match method {
            Some(method) => format!(" ({method})"),
            None if self.summary.is_empty() => String::new(),
            None => " (independent circular shifts of each channel)".to_owned(),
        };
        let pooling = if metadata.pools_surrogates {
            ", with the null distribution pooled over the pairs of each window"
        } else {
            ""
        };
        let count = format_thousands(metadata.surrogate_count.into());
        Some(format!(
            "P-values were obtained from {count} surrogates{method}{pooling}."
        ))
    }

    pub(super) fn describe_rule(&self) -> String {
        let rule = &self.reader.rule;
        let quantity = &self.reader.results.metadata.quantity;
        let strength = match rule.sign {
            Sign::Positive => quantity.clone(),
            Sign::Negative => format!("−{quantity}"),
            Sign::Both => format!("|{quantity}|"),
        };
        let pairs = match rule.criterion {
            EdgeCriterion::Threshold(threshold) => {
                format!("the pairs with {strength} > {threshold}")
            }
            EdgeCriterion::Density(density) => format!(
                "the {}% of pairs with the highest {strength} (proportional thresholding)",
                format_decimal(100.0 * density)
            ),
        };
        let test = match (rule.fdr, rule.alpha) {
            (Some(rate), _) => {
                format!(
                    " that were significant at a false discovery rate of {rate} (Benjamini–Hochberg)"
                )
            }
            (None, Some(alpha)) => format!(" that had an uncorrected p ≤ {alpha}"),
            (None, None) => String::new(),
        };
        let kind = if self.get_network_settings()["weighted"] == true {
            "weighted"
        } else {
            "binary"
        };
        format!("The edges of the {kind}, undirected networks were {pairs}{test}.")
    }

    pub(super) fn describe_waves(&self) -> Option<String> {
        let has_waves = self.reader.results.directory.join(WAVES_FILE).exists();
        (has_waves && self.reader.reads_stored_networks()).then(|| {
            "The speed and direction of propagation were estimated by a least-squares fit of a plane \
             wave to the lags of each window's edges."
                .to_owned()
        })
    }

    pub(super) fn describe_burst_detection(&self) -> Option<String> {
        let statistics = read_columns(&self.reader.results.directory.join(ACTIVITY_FILE)).ok()?;
        let [spike_count, threshold] = ["burst_n", "burst_threshold_s"].map(|name| {
            get_column(&statistics, name)
                .first()
                .copied()
                .filter(|value| value.is_finite())
        });
        Some(format!(
            "Network bursts were detected in the pooled spike train by the ISI_N criterion \
             (Bakkum et al., 2013), with N = {} and a threshold of {}.",
            spike_count?,
            format_seconds(threshold?)
        ))
    }

    /// Returns null if the page does not draw the stored networks.
    fn get_network_settings(&self) -> &Value {
        if self.reader.reads_stored_networks() {
            &self.reader.results.manifest.job.settings["network"]
        } else {
            &Value::Null
        }
    }

    pub(super) fn describe_metrics(&self) -> Option<String> {
        let network = self.get_network_settings();
        let names = network["metrics"]
            .as_array()?
            .iter()
            .filter_map(Value::as_str);
        let mut terms = Vec::from_iter(names.clone().map(get_metric_term));
        if let Some(size) = network["motifs"].as_u64() {
            terms.push(format!("counts of {size}-node motifs"));
        }
        if terms.is_empty() {
            return None;
        }
        let mut text = format!("Networks were characterised by {}.", format_list(&terms));
        let has_null_model =
            network["motifs"].is_u64() || names.clone().any(|name| name == "small_worldness");
        if let (true, Some(count @ 1..)) = (has_null_model, network["random_graphs"].as_u64()) {
            let graphs = format_count(count, "degree-preserving random graph");
            text += &format!(" The null model for each network was {graphs}.");
        }
        Some(text)
    }
}

fn get_metric_term(name: &str) -> String {
    let term = match name {
        "components" => "the number of connected components",
        "clustering" => "the clustering coefficient",
        "path_length" => "the characteristic path length",
        "assortativity" => "degree assortativity",
        "modularity" => "modularity (Louvain algorithm)",
        "betweenness" => "betweenness centrality",
        "participation" => "the participation coefficient",
        "within_module_z" => "the within-module degree z-score",
        "rich_club" => "the rich-club coefficient",
        "small_worldness" => "small-worldness (σ)",
        name => return name.replace('_', " "),
    };
    term.to_owned()
}
