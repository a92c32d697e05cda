//! Constraints on where partitions run.

use std::fmt;

use corral_proto::{AgentId, RegisterRequest};

/// Which agents may run a partition.
#[derive(Clone, Debug, PartialEq)]
pub enum LocalityConstraint {
    /// Only agents at this site.
    AtSite(String),
    /// Only agents that are not at this site.
    NotAtSite(String),
    /// Only agents that can connect to the stores of all these sites.
    CanReach(Vec<String>),
    /// Only the agent in the coordinator's process, which runs the partition even on standby
    /// (`--local 0`). For tasks that read much of the output and compute little.
    AtCoordinator,
}

/// Asks a store to start an agent in its own process.
#[derive(Clone, PartialEq)]
pub struct StoreAgentRequest {
    /// The store's site.
    pub site: String,
    /// The number of worker threads.
    pub thread_count: u32,
    /// The other sites whose stores the agent connects to.
    pub reachable_sites: Vec<String>,
}

/// Whether the agent that sent `registration` can connect to the store at `site`.
pub(crate) fn can_reach_site(registration: &RegisterRequest, site: &str) -> bool {
    let mut sites = registration
        .site
        .iter()
        .chain(&registration.reachable_sites);
    sites.any(|reachable_site| reachable_site == site)
}

impl LocalityConstraint {
    pub(crate) fn allows_agent(&self, agent: AgentId, registration: &RegisterRequest) -> bool {
        match self {
            Self::AtSite(site) => registration.site.as_ref() == Some(site),
            Self::NotAtSite(site) => registration.site.as_ref() != Some(site),
            Self::CanReach(sites) => sites.iter().all(|site| can_reach_site(registration, site)),
            Self::AtCoordinator => agent == AgentId::LOCAL,
        }
    }
}

/// Formats the warning that is shown while no connected agent satisfies the constraint.
impl fmt::Display for LocalityConstraint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (location, help) = match self {
            Self::AtSite(site) => (
                format!("at the site {site}"),
                format!("start its store with --local, or an agent with --site {site}"),
            ),
            Self::NotAtSite(site) => (
                format!("away from the site {site}"),
                "start an agent, or resume with --local".to_owned(),
            ),
            Self::CanReach(sites) => (
                format!("within reach of {}", sites.join(" and ")),
                format!(
                    "start the stores, or an agent with --reach {}",
                    sites.join(",")
                ),
            ),
            Self::AtCoordinator => (
                "in the coordinator's process".to_owned(),
                "resume with --local".to_owned(),
            ),
        };
        write!(
            formatter,
            "some work can only be done {location}, and no agent is there\n  help: {help}"
        )
    }
}
