//! Divides a file's trains among its wells and sessions, and numbers their trials.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};
use corral_common::format_count;

use crate::channel::Channel;
use crate::file_system::natural_sort_key;
use crate::finding::FindingKind;
use crate::spike_file::{SpikeExtent, SpikeFile, SpikeGroup, find_extent};
use crate::time::TimeUnit;

/// Identifies one channel in one trial. A name is empty if the file has no such level.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct TrainKey {
    /// The plate or session. Its wells share a clock and an observed span.
    pub session: String,
    pub well: String,
    pub label: String,
    /// `None` between trials, and in a file without trials.
    pub trial: Option<String>,
}

/// The spike times of one channel in one trial.
pub struct ListedTrain {
    pub key: TrainKey,
    pub times: Vec<f64>,
}

/// One recording in a file.
pub struct SpikeStream {
    /// The value for `--stream`. Empty if the file has neither wells nor sessions.
    pub name: String,
    pub spikes: SpikeFile,
}

/// Returns the streams in natural order. Channels are in the order of `trains`, in which equal
/// labels must be adjacent if there are trials.
pub fn group_trains(
    mut trains: Vec<ListedTrain>,
    time_unit: Option<TimeUnit>,
) -> Result<Vec<SpikeStream>> {
    assign_wells_from_labels(&mut trains);
    let mut streams = Vec::new();
    for (session, trains) in split_by_name(trains, |key| &key.session, "session")? {
        let trials = Trials::new(&trains);
        for (well, trains) in split_by_name(trains, |key| &key.well, "well")? {
            let name = match (session.is_empty(), well.is_empty()) {
                (false, false) => format!("{session}/{well}"),
                _ => session.clone() + &well,
            };
            let spikes = trials.create_file(trains, time_unit);
            streams.push(SpikeStream { name, spikes });
        }
    }
    Ok(streams)
}

/// Takes the wells from the labels if there is no well column, and all labels are like `A1_11`.
fn assign_wells_from_labels(trains: &mut [ListedTrain]) {
    let has_plate_label = |ListedTrain { key, .. }: &ListedTrain| {
        key.well.is_empty() && parse_well(&key.label).is_some()
    };
    if trains.iter().all(has_plate_label) {
        for ListedTrain { key, .. } in trains {
            key.well = parse_well(&key.label).unwrap_or_default().to_owned();
        }
    }
}

/// Returns the well of an Axion label: a row letter, a column number, `_` and two digits. A sorted
/// unit may follow, as in `A1_11/2`.
fn parse_well(label: &str) -> Option<&str> {
    let (well, electrode) = label.split_once('_')?;
    let is_well = matches!(
        well.as_bytes(),
        [b'A'..=b'P', b'1'..=b'9'] | [b'A'..=b'P', b'0'..=b'2', b'0'..=b'9']
    );
    let is_electrode = matches!(
        electrode.as_bytes(),
        [b'1'..=b'9', b'1'..=b'9'] | [b'1'..=b'9', b'1'..=b'9', b'/', ..]
    );
    (is_well && is_electrode).then_some(well)
}

/// Fails if only some trains have a name. `level` is what the name identifies.
fn split_by_name(
    trains: Vec<ListedTrain>,
    get_name: fn(&TrainKey) -> &String,
    level: &str,
) -> Result<Vec<(String, Vec<ListedTrain>)>> {
    let mut trains_by_name = HashMap::<String, Vec<ListedTrain>>::new();
    for train in trains {
        let name = get_name(&train.key).clone();
        trains_by_name.entry(name).or_default().push(train);
    }
    if let Some(unnamed) = trains_by_name.get("") {
        ensure!(
            trains_by_name.len() == 1,
            "a row of channel {:?} has no {level}, and other rows have one\n  help: fill in every cell of that column",
            unnamed[0].key.label
        );
    }
    let mut parts = Vec::from_iter(trains_by_name);
    parts.sort_by_cached_key(|(name, _)| natural_sort_key(name));
    Ok(parts)
}

/// The trials of one session.
struct Trials {
    /// In natural order of the names. Without trials, the only name is `None`.
    index_by_name: HashMap<Option<String>, usize>,
    extents: Vec<SpikeExtent>,
}

impl Trials {
    fn new(trains: &[ListedTrain]) -> Self {
        let names: BTreeSet<&String> = trains.iter().flat_map(|train| &train.key.trial).collect();
        let mut names = Vec::from_iter(names);
        names.sort_by_cached_key(|name| natural_sort_key(name));
        let mut index_by_name: HashMap<_, _> =
            names.into_iter().cloned().map(Some).zip(0..).collect();
        if index_by_name.is_empty() {
            index_by_name.insert(None, 0);
        }
        let mut extents: Vec<SpikeExtent> = vec![None; index_by_name.len()];
        for train in trains {
            if let Some(&index) = index_by_name.get(&train.key.trial) {
                let bounds = extents[index]
                    .iter()
                    .flat_map(|times| [times.start(), times.end()]);
                extents[index] = find_extent(bounds.chain(&train.times).copied());
            }
        }
        Self {
            index_by_name,
            extents,
        }
    }

    fn create_file(&self, trains: Vec<ListedTrain>, time_unit: Option<TimeUnit>) -> SpikeFile {
        let mut file = SpikeFile {
            trial_extents: self.extents.clone(),
            ..SpikeFile::new(Vec::new(), time_unit)
        };
        let mut previous_key: Option<TrainKey> = None;
        let mut unassigned_count = 0;
        for ListedTrain { key, times } in trains {
            let continues_channel = previous_key
                .is_some_and(|previous| previous.label == key.label && previous.trial != key.trial);
            if !continues_channel {
                file.channels
                    .push(Channel::new(file.channels.len(), &key.label));
            }
            let column = file.channels.len() - 1;
            match self.index_by_name.get(&key.trial) {
                Some(&trial) => file.groups.push(SpikeGroup {
                    column,
                    trial,
                    times,
                }),
                None => unassigned_count += times.len() as u64,
            }
            previous_key = Some(key);
        }
        if unassigned_count > 0 {
            let spikes = format_count(unassigned_count, "spike");
            file.add_finding(
                FindingKind::ExcludedData,
                format!("left out: {spikes} in no trial"),
            );
        }
        file
    }
}
