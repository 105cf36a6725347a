//! `ci-orch daemon`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};

use super::global::Global;
use crate::daemon::{self, ListenOptions};
use crate::model::exit;
use crate::project::Project;
use crate::sys::signals::cancel_on_signals;

/// Test on a schedule, recheck quarantines, and serve the dashboard and the API
///
/// Changes through the API need the token in CI_ORCH_API_TOKEN; beyond loopback, reading does too.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ci-orch daemon --listen 127.0.0.1:8787")]
pub struct Args {
    /// The address and port, or a port alone; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8787", value_parser = parse_address)]
    listen: SocketAddr,
    /// Answer to this host name too, as behind a proxy; may be repeated
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// Let anyone who reaches the address read, with no token
    #[arg(long)]
    public_read: bool,
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let port = text.trim_start_matches(':').parse().ok();
    let local = port.map(|port| SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), port));
    let address = local.or_else(|| text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6));
    address.ok_or_else(|| "write it like 127.0.0.1:8787, [::1]:8787 or 8787".to_owned())
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<u8> {
    let project = Project::load(global.matrix.as_deref())?;
    let listen =
        ListenOptions { address: args.listen, hosts: args.allow_host, public_read: args.public_read };
    daemon::serve(project, listen, cancel_on_signals()?)?;
    Ok(exit::OK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_alone_stays_on_loopback() {
        for text in ["80", ":80", "127.0.0.1:80"] {
            assert_eq!(parse_address(text).unwrap().to_string(), "127.0.0.1:80");
        }
        assert!(parse_address("127.0.0.1").is_err());
    }
}
