//! The ports and the address on which the kubelet must listen.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use anyhow::Result;

use super::Site;
use crate::facts::Obstacle;
use crate::model::kubelet::Server;
use crate::model::path::BytePath;
use crate::observe::kubelet::Kubelet;
use crate::observe::{kubelets, processes, sockets};
use crate::os::files::if_exists;

struct Listener {
    address: IpAddr,
    port: u16,
    inode: u64,
}

pub fn find(site: &Site) -> Result<Vec<Obstacle>> {
    let Some(server) = site.settings().map(|settings| &settings.server) else {
        return Ok(Vec::new());
    };
    let mut obstacles = ports_in_use(site.kubelet, server)?;
    let address = server.address.filter(|_| !server.ports.is_empty());
    obstacles.extend(address.filter(is_foreign).map(Obstacle::ForeignAddress));
    if let [main, read_only] = server.ports[..]
        && main == read_only
    {
        obstacles.push(Obstacle::PortTwice(main));
    }
    Ok(obstacles)
}

/// Whether the node lacks the address. Only its own network namespace can tell.
fn is_foreign(address: &IpAddr) -> bool {
    processes::shares_namespace(1, "net") == Some(true)
        && UdpSocket::bind((*address, 0))
            .is_err_and(|error| error.kind() == io::ErrorKind::AddrNotAvailable)
}

fn ports_in_use(kubelet: &Kubelet, server: &Server) -> io::Result<Vec<Obstacle>> {
    let collides = |listener: &Listener| {
        server.ports.contains(&listener.port)
            && (listener.address.is_unspecified()
                || server.address.is_none_or(|own| own == listener.address.to_canonical()))
    };
    let listeners: Vec<_> = listeners()?.into_iter().filter(collides).collect();
    if listeners.is_empty() {
        return Ok(Vec::new());
    }
    let mut kubelets = kubelets::all(kubelet)?;
    kubelets.extend(Some(kubelet.main_pid()).filter(|&pid| pid != 0));
    let everyone = processes::all()?;
    let obstacle = |&Listener { port, inode, .. }: &Listener| {
        let holder =
            sockets::holder(inode, &kubelets).or_else(|| sockets::holder(inode, &everyone));
        // A holder that may not be seen is most likely the kubelet, if one runs.
        let is_the_kubelet = holder.map_or(!kubelets.is_empty(), |pid| kubelets.contains(&pid));
        let name = |pid| Some((pid, BytePath::new(processes::task_of(pid).ok()??.name)));
        (!is_the_kubelet).then(|| Obstacle::PortInUse { port, holder: holder.and_then(name) })
    };
    Ok(listeners.iter().filter_map(obstacle).collect())
}

/// The kernel lists the sockets that listen first, so the many connections are not read.
fn listeners() -> io::Result<Vec<Listener>> {
    let mut listeners = Vec::new();
    for table in ["/proc/1/net/tcp", "/proc/1/net/tcp6"] {
        let Some(table) = if_exists(File::open(table))? else { continue };
        listeners.extend(
            BufReader::new(table).lines().skip(1).map_while(|line| parse_listener(&line.ok()?)),
        );
    }
    Ok(listeners)
}

/// An address is written as 32-bit words in the machine's byte order.
fn parse_listener(line: &str) -> Option<Listener> {
    const LISTEN: &str = "0A";
    let [_, local, _, LISTEN, _, _, _, _, _, inode, ..] =
        line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let (address, port) = local.split_once(':')?;
    let word =
        |start| Some(u32::from_str_radix(address.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..address.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let address = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(bytes) => Ipv4Addr::from(bytes).into(),
        Err(_) => Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?).into(),
    };
    Some(Listener {
        address,
        port: u16::from_str_radix(port, 16).ok()?,
        inode: inode.parse().ok()?,
    })
}
