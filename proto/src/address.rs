//! The addresses that a server listens on and advertises to its clients.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tonic::codegen::http::uri::Authority;

/// The value of `--listen`: `host:port`, a host (any free port) or a port (all interfaces).
///
/// The default is any free port on the loopback interface.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListenAddress(pub SocketAddr);

impl ListenAddress {
    /// Any free port on all IPv4 interfaces.
    pub const ALL_INTERFACES: Self = Self(SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0));
}

impl Default for ListenAddress {
    fn default() -> Self {
        Self((Ipv4Addr::LOCALHOST, 0).into())
    }
}

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
            return Ok(Self((Ipv4Addr::UNSPECIFIED, port).into()));
        }
        let resolved = text
            .to_socket_addrs()
            .or_else(|_| (text, 0).to_socket_addrs());
        match resolved.ok().and_then(|mut addresses| addresses.next()) {
            Some(address) => Ok(Self(address)),
            None => Err(format!(
                "{text:?} is not an address, such as 0.0.0.0 or 192.0.2.7:7400"
            )),
        }
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The value of `--advertise`: a host and an optional port. Only clients resolve the host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AdvertisedAddress(String, Option<u16>);

impl AdvertisedAddress {
    /// Returns `host:port`, using `default_port` if the address has no port.
    pub fn with_port(&self, default_port: u16) -> String {
        let Self(host, port) = self;
        format!("{host}:{}", port.unwrap_or(default_port))
    }
}

impl FromStr for AdvertisedAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED_FORMAT: &str = "expected HOST or HOST:PORT, such as login.example.org:7400";

        let is_bare_ipv6 = text.parse::<Ipv6Addr>().is_ok();
        let text = if is_bare_ipv6 {
            format!("[{text}]")
        } else {
            text.to_owned()
        };
        let authority: Authority = text.parse().map_err(|_| EXPECTED_FORMAT)?;
        // A URI authority also allows a user name, an empty host and a port that is not a number.
        let has_invalid_port = authority.port().is_none() && authority.host() != text;
        if text.contains('@') || text.starts_with(':') || has_invalid_port {
            return Err(EXPECTED_FORMAT);
        }
        Ok(Self(authority.host().to_owned(), authority.port_u16()))
    }
}

/// Lists the addresses at which clients can reach a socket bound to `bound_address`, with loopback
/// last. Reads the list of network interfaces and sends no traffic.
pub fn list_reachable_addresses(bound_address: SocketAddr) -> Vec<String> {
    if !bound_address.ip().is_unspecified() {
        return vec![bound_address.to_string()];
    }
    let is_routable = |ip: &IpAddr| match ip {
        IpAddr::V4(ip) => !ip.is_loopback() && !ip.is_link_local(),
        IpAddr::V6(ip) => {
            bound_address.is_ipv6() && !ip.is_loopback() && !ip.is_unicast_link_local()
        }
    };
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let mut ips: Vec<IpAddr> = interfaces
        .iter()
        .map(if_addrs::Interface::ip)
        .filter(is_routable)
        .collect();
    ips.sort();
    ips.push(Ipv4Addr::LOCALHOST.into());
    ips.into_iter()
        .map(|ip| SocketAddr::new(ip, bound_address.port()).to_string())
        .collect()
}
