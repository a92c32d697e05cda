//! The directory that Kilosort writes and phy curates: the sample index and cluster of each spike.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, ensure};

use crate::formats::candidate::Candidate;
use crate::formats::header_text::find_setting;
use crate::read_options::ReadOptions;
use crate::spike_file::{SpikeFile, SpikeTrain, find_extent};
use crate::table::{RowReader, parse_number};
use crate::time::TimeUnit;

const TIMES_FILE: &str = "spike_times.npy";
const CURATED_CLUSTERS_FILE: &str = "spike_clusters.npy";
const TEMPLATES_FILE: &str = "spike_templates.npy";
const GROUPS_FILE: &str = "cluster_group.tsv";
/// phy's table of all cluster properties, and the groups files of older versions.
const OTHER_GROUPS_FILES: [&str; 4] = [
    "cluster_info.tsv",
    "cluster_info.csv",
    "cluster_group.csv",
    "cluster_groups.csv",
];
const PARAMETERS_FILE: &str = "params.py";

/// Returns the directory if `path` is a phy directory, or its times or parameters file.
pub fn find_directory(path: &Path) -> Option<&Path> {
    let is_member = path.ends_with(TIMES_FILE) || path.ends_with(PARAMETERS_FILE);
    let directory = if is_member { path.parent()? } else { path };
    directory.join(TIMES_FILE).is_file().then_some(directory)
}

/// Returns one channel per cluster. Those that the groups file labels as noise are bad.
pub fn read_directory(file: &Candidate, directory: &Path) -> Result<SpikeFile> {
    let is_curated = directory.join(CURATED_CLUSTERS_FILE).exists();
    let clusters_file = if is_curated {
        CURATED_CLUSTERS_FILE
    } else {
        TEMPLATES_FILE
    };
    let times = read_vector(file, &directory.join(TIMES_FILE))?;
    let clusters = read_vector(file, &directory.join(clusters_file))?;
    ensure!(
        times.len() == clusters.len(),
        "it has {} times, and clusters for {}",
        times.len(),
        clusters.len()
    );
    // Kilosort can shift a spike to before the first sample, which wraps in an unsigned array.
    let is_recorded = |time: &f64| (0.0..i64::MAX as f64).contains(time);
    let extent = find_extent(times.iter().copied().filter(is_recorded));
    let mut times_by_cluster = BTreeMap::<i64, Vec<f64>>::new();
    for (time, cluster) in times.into_iter().zip(clusters) {
        times_by_cluster
            .entry(cluster as i64)
            .or_default()
            .push(time);
    }

    let groups = read_optional_text(file, &directory.join(GROUPS_FILE))?;
    let trailing_clusters = parse_noise_clusters(&groups);
    let mut noise_clusters = trailing_clusters.clone();
    // Until phy saves its groups, that file is absent, or has Kilosort's labels.
    let has_saved_groups = groups
        .lines()
        .next()
        .is_some_and(|header| header.contains("group"));
    if !has_saved_groups {
        for name in OTHER_GROUPS_FILES {
            let text = read_optional_text(file, &directory.join(name))?;
            noise_clusters.extend(parse_noise_clusters(&text));
        }
    }
    // The noise clusters of the main groups file are indexed last, so that they take no `--pick`
    // index and no `--layout` row from the others.
    let mut clusters = Vec::from_iter(times_by_cluster);
    clusters.sort_by_key(|(cluster, _)| trailing_clusters.contains(cluster));
    let is_noise: Vec<bool> = clusters
        .iter()
        .map(|(cluster, _)| noise_clusters.contains(cluster))
        .collect();
    let trains = clusters.into_iter().map(|(cluster, times)| SpikeTrain {
        label: cluster.to_string(),
        times,
    });

    let parameters = read_optional_text(file, &directory.join(PARAMETERS_FILE))?;
    let mut spikes = SpikeFile {
        sample_rate: parse_sample_rate(&parameters),
        trial_extents: vec![extent],
        ..SpikeFile::new(trains.collect(), Some(TimeUnit::Samples))
    };
    for (channel, is_noise) in spikes.channels.iter_mut().zip(is_noise) {
        channel.is_bad = is_noise;
    }
    Ok(spikes)
}

/// Reads the column `group`, or else the second column.
fn parse_noise_clusters(text: &str) -> BTreeSet<i64> {
    let mut rows = RowReader::new(text);
    let mut id_column = 0;
    let mut group_column = 1;
    let mut clusters = BTreeSet::new();
    while let Some((_, cells)) = rows.next_row() {
        let find_column = |name: &str| {
            cells
                .iter()
                .position(|cell| cell.eq_ignore_ascii_case(name))
        };
        if let Some(column) = find_column("cluster_id").or_else(|| find_column("id")) {
            id_column = column;
            group_column = find_column("group").unwrap_or(1);
        } else if let (Some(id), Some(group)) = (cells.get(id_column), cells.get(group_column))
            && group.eq_ignore_ascii_case("noise")
        {
            clusters.extend(parse_number(id).map(|id| id as i64));
        }
    }
    clusters
}

fn read_vector(file: &Candidate, path: &Path) -> Result<Vec<f64>> {
    let options = ReadOptions {
        time_axis: Some(0),
        ..ReadOptions::default()
    };
    let table = file.open_nested_stream(path, &options)?.table;
    table.read_column_f64(0..table.layout().row_count, 0)
}

/// Returns an empty string if the file does not exist.
fn read_optional_text(file: &Candidate, path: &Path) -> Result<String> {
    if path.is_file() {
        file.read_text(path)
    } else {
        Ok(String::new())
    }
}

fn parse_sample_rate(parameters: &str) -> Option<f64> {
    let before_comment = find_setting(parameters, "sample_rate")?.split('#').next()?;
    before_comment.trim().parse().ok()
}
