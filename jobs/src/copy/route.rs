//! Decides whether a copy between stores is transferred directly or relayed by this machine.

use std::collections::BTreeSet;

use anyhow::Result;
use corral_coordinator::{LocalityConstraint, StoreAgentRequest};
use corral_dataset::SitePath;
use corral_store::Input;
use rayon::prelude::*;

use super::file::FileCopy;
use super::settings::CopySettings;
use crate::placement::Planner;
use crate::placement::{format_link, format_site};

/// The threads that a store copies with even if it does not compute: one reads while the other sends.
pub const MIN_COPY_THREADS: u32 = 2;

/// Site names, where `None` is this machine.
type SiteSet = BTreeSet<Option<String>>;

/// The network path of a copy.
pub struct CopyRoute {
    source_sites: SiteSet,
    destination_sites: SiteSet,
    /// The stores that can reach every site involved, and so do the copying. Empty if the data
    /// passes through this machine.
    pub store_agents: Vec<StoreAgentRequest>,
    is_placement_enabled: bool,
}

impl CopyRoute {
    /// Finds the sites involved and, if all are stores, tests which can reach all the others.
    pub fn discover(files: &[FileCopy], planner: &Planner) -> Result<Self> {
        let source_sites = iterate_inputs(files)
            .flat_map(|input| input.files())
            .map(|(path, _)| SitePath::parse(path).map(|site_path| site_path.site.to_owned()))
            .collect();
        let destination_sites = files
            .iter()
            .flat_map(|file| &file.destination.staged_files)
            .map(|file| file.remote_handle().map(|handle| handle.site))
            .collect();
        let mut route = Self {
            source_sites,
            destination_sites,
            store_agents: Vec::new(),
            is_placement_enabled: planner.is_enabled(),
        };
        let are_inputs_remote = iterate_inputs(files).all(|input| input.site().is_some());
        if route.is_between_stores() && route.is_placement_enabled && are_inputs_remote {
            route.store_agents = find_fully_connected_stores(&route.list_store_names(), planner)?;
        }
        Ok(route)
    }

    fn list_store_names(&self) -> Vec<String> {
        self.source_sites
            .union(&self.destination_sites)
            .flatten()
            .cloned()
            .collect()
    }

    fn is_between_stores(&self) -> bool {
        let mut sites = self.source_sites.union(&self.destination_sites);
        !self.source_sites.is_empty() && sites.all(Option::is_some)
    }

    /// Returns whether this machine carries data from one store to another.
    pub fn is_relayed(&self) -> bool {
        self.is_between_stores() && self.store_agents.is_empty()
    }

    /// Returns the constraint that keeps a direct copy on agents that reach every store.
    pub fn get_locality_constraint(&self) -> Option<LocalityConstraint> {
        if self.store_agents.is_empty() {
            return None;
        }
        Some(LocalityConstraint::CanReach(self.list_store_names()))
    }

    /// Returns a summary line about the route of a copy between stores.
    pub fn describe_relay(&self) -> Option<String> {
        if !self.is_between_stores() {
            return None;
        }
        let line = if !self.is_relayed() {
            "no data passes through this machine"
        } else if self.is_placement_enabled {
            "this machine relays the data, since no store can reach all of the data"
        } else {
            "this machine relays the data, since --no-placement was given"
        };
        Some(line.to_owned())
    }

    /// Formats the data flow for `--dry-run`.
    pub fn format_diagram(
        &self,
        files: &[FileCopy],
        settings: &CopySettings,
    ) -> Result<Vec<String>> {
        let mut operator_names = vec!["read"];
        if settings.transpose {
            operator_names.push("transpose");
        }
        if settings.stripes.is_some() {
            operator_names.push("stripe");
        }
        operator_names.extend(["write", "verify"]);

        let source_title = format_site_names(&self.source_sites);
        let is_single_site =
            self.source_sites == self.destination_sites && self.source_sites.len() == 1;
        if is_single_site && !self.is_relayed() {
            return Ok(vec![format_site(&source_title, &operator_names)]);
        }

        let transfer_bytes = iterate_inputs(files)
            .filter(|input| input.spec.column_subset.is_none())
            .map(|input| input.estimate_wire_bytes())
            .sum::<Result<u64>>()?;
        let (source_operators, destination_operators) = operator_names.split_at(1);
        let mut lines = vec![format_site(&source_title, source_operators)];
        lines.extend(format_link(transfer_bytes, ""));
        if self.is_relayed() {
            lines.push(format_site("here", &["relay"]));
            lines.extend(format_link(transfer_bytes, ""));
        }
        lines.push(format_site(
            &format_site_names(&self.destination_sites),
            destination_operators,
        ));
        Ok(lines)
    }
}

fn iterate_inputs(files: &[FileCopy]) -> impl Iterator<Item = &Input> {
    files.iter().flat_map(|file| &file.source.inputs)
}

/// Returns an agent request for each of `store_names` that can reach all the others.
fn find_fully_connected_stores(
    store_names: &[String],
    planner: &Planner,
) -> Result<Vec<StoreAgentRequest>> {
    let stores = store_names
        .iter()
        .map(|name| planner.stores.get_client(name))
        .collect::<Result<Vec<_>>>()?;
    Ok(stores
        .par_iter()
        .filter(|store| {
            stores
                .iter()
                .all(|other| store.can_reach(other).unwrap_or(false))
        })
        .map(|store| StoreAgentRequest {
            site: store.name().to_owned(),
            thread_count: store.thread_count().max(MIN_COPY_THREADS),
            reachable_sites: store_names.to_vec(),
        })
        .collect())
}

fn format_site_names(sites: &SiteSet) -> String {
    let labels: Vec<String> = sites
        .iter()
        .map(|site| match site {
            Some(name) => format!("site {name}"),
            None => "here".to_owned(),
        })
        .collect();
    labels.join(" and ")
}
