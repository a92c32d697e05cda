//! The graph metrics, and the names of their results.

use serde::{Deserialize, Serialize};

use crate::small_world;

/// The columns of `metrics.csv` that every network gets.
pub(crate) const BASIC_COLUMNS: [&str; 3] = ["nodes", "edges", "density"];
/// The per-node values that every network gets.
pub(crate) const BASIC_NODE_VALUES: [&str; 3] = ["degree", "strength", "mean_r"];
/// The name of the array that has the rich-club coefficient of each degree.
pub const RICH_CLUB_NAME: &str = "rich_club";

/// An optional graph metric. Results are in the order of these variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    /// The number of connected components.
    Components,
    /// Each node's clustering coefficient, and their mean.
    Clustering,
    /// The fraction of connected node triples that are triangles.
    Transitivity,
    /// The mean distance between connected nodes, and the fraction of pairs that are connected.
    PathLength,
    /// The mean inverse distance between nodes.
    GlobalEfficiency,
    /// The mean efficiency of the subgraph of each node's neighbours.
    LocalEfficiency,
    /// The correlation between the degrees of adjacent nodes.
    Assortativity,
    /// Each node's Louvain community, and the modularity of that partition.
    Modularity,
    /// Each node's betweenness centrality.
    Betweenness,
    /// Each node's participation coefficient among the communities, and their mean.
    Participation,
    /// The z-score of each node's degree or strength within its community.
    WithinModuleZ,
    /// The rich-club coefficient of each degree.
    RichClub,
    /// The clustering and the path length, relative to those of random graphs with the same degrees.
    SmallWorldness,
}

impl Metric {
    /// The metrics that the name `cheap` selects.
    pub const CHEAP: [Self; 4] = [
        Self::Components,
        Self::Clustering,
        Self::Transitivity,
        Self::Assortativity,
    ];
    /// The metrics that the name `all` selects.
    pub const ALL: [Self; 13] = [
        Self::Components,
        Self::Clustering,
        Self::Transitivity,
        Self::PathLength,
        Self::GlobalEfficiency,
        Self::LocalEfficiency,
        Self::Assortativity,
        Self::Modularity,
        Self::Betweenness,
        Self::Participation,
        Self::WithinModuleZ,
        Self::RichClub,
        Self::SmallWorldness,
    ];
    /// The metrics that need the communities.
    pub(crate) const OF_COMMUNITIES: [Self; 3] =
        [Self::Modularity, Self::Participation, Self::WithinModuleZ];

    /// Returns the metrics that one item of `--metrics` selects: `all`, `cheap`, `none`, or the
    /// name of a column or an array. A metric that refers to the communities selects them too.
    pub fn parse_selection(text: &str) -> Result<Vec<Self>, String> {
        let name = text.trim().to_lowercase().replace('-', "_");
        let find_metric = |name: &str| {
            Self::ALL
                .into_iter()
                .find(|metric| metric.iter_names().any(|candidate| candidate == name))
        };
        match name.as_str() {
            "all" => Ok(Self::ALL.into()),
            "cheap" => Ok(Self::CHEAP.into()),
            "none" => Ok(Vec::new()),
            name if BASIC_COLUMNS.contains(&name) || BASIC_NODE_VALUES.contains(&name) => {
                Ok(Vec::new())
            }
            name if let Some(metric) = find_metric(name) => Ok(match metric {
                Self::Participation | Self::WithinModuleZ => vec![Self::Modularity, metric],
                _ => vec![metric],
            }),
            _ => {
                let names: Vec<&str> = Self::ALL
                    .iter()
                    .filter_map(|metric| metric.iter_names().next())
                    .collect();
                Err(format!(
                    "unknown metric {text:?}: expected all, cheap, none, or some of {}",
                    names.join(", ")
                ))
            }
        }
    }

    /// Returns the metric's columns in `metrics.csv`.
    pub(crate) fn column_names(self) -> &'static [&'static str] {
        match self {
            Self::Components => &["components"],
            Self::Clustering => &["clustering"],
            Self::Transitivity => &["transitivity"],
            Self::PathLength => &["path_length", "reachable"],
            Self::GlobalEfficiency => &["global_efficiency"],
            Self::LocalEfficiency => &["local_efficiency"],
            Self::Assortativity => &["assortativity"],
            Self::Modularity => &["modularity"],
            Self::Participation => &["participation"],
            Self::SmallWorldness => &small_world::COLUMN_NAMES,
            Self::Betweenness | Self::WithinModuleZ | Self::RichClub => &[],
        }
    }

    /// Returns the name of the metric's per-node value, if it has one.
    pub(crate) fn node_value_name(self) -> Option<&'static str> {
        match self {
            Self::Clustering => Some("clustering"),
            Self::Modularity => Some("community"),
            Self::Betweenness => Some("betweenness"),
            Self::Participation => Some("participation"),
            Self::WithinModuleZ => Some("within_module_z"),
            _ => None,
        }
    }

    /// Yields every name that selects the metric.
    fn iter_names(self) -> impl Iterator<Item = &'static str> {
        self.column_names()
            .iter()
            .copied()
            .chain(self.node_value_name())
            .chain((self == Self::RichClub).then_some(RICH_CLUB_NAME))
    }
}
