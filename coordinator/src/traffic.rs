//! Totals of the bytes that cross each link between sites.

use std::collections::BTreeMap;

use corral_proto::Traffic;

use crate::{AgentStatus, LinkTraffic};

/// The site names that stand for the coordinator, and for agents that have no site.
const COORDINATOR_SITE: &str = "(coordinator)";
const DEFAULT_AGENT_SITE: &str = "(agents)";

/// The byte count for each `(sending site, receiving site)`.
#[derive(Clone, Default)]
pub(crate) struct TrafficTotals(BTreeMap<(String, String), u64>);

impl TrafficTotals {
    /// Adds `traffic` between the coordinator and `traffic.site`.
    pub fn add_coordinator_traffic(&mut self, traffic: &Traffic) {
        self.add_traffic(COORDINATOR_SITE, traffic);
    }

    /// Adds `traffic` between an agent at `agent_site` and the store at `traffic.site`.
    pub fn add_agent_traffic(&mut self, agent_site: Option<&str>, traffic: &Traffic) {
        self.add_traffic(agent_site.unwrap_or(DEFAULT_AGENT_SITE), traffic);
    }

    /// Lists the links that have carried data, including those from the coordinator to `agents`.
    pub fn list_links(&self, agents: &[AgentStatus]) -> Vec<LinkTraffic> {
        let mut totals = self.clone();
        for agent in agents {
            totals.add_coordinator_traffic(&Traffic {
                site: agent
                    .site
                    .as_deref()
                    .unwrap_or(DEFAULT_AGENT_SITE)
                    .to_owned(),
                sent_bytes: agent.bytes_sent,
                received_bytes: agent.bytes_received,
            });
        }
        let links = totals
            .0
            .into_iter()
            .map(|((from, to), bytes)| LinkTraffic { from, to, bytes });
        links.filter(|link| link.bytes > 0).collect()
    }

    fn add_traffic(&mut self, local_site: &str, traffic: &Traffic) {
        self.add_bytes(local_site, &traffic.site, traffic.sent_bytes);
        self.add_bytes(&traffic.site, local_site, traffic.received_bytes);
    }

    fn add_bytes(&mut self, from: &str, to: &str, byte_count: u64) {
        let total = self.0.entry((from.to_owned(), to.to_owned())).or_default();
        *total = total.saturating_add(byte_count);
    }
}
