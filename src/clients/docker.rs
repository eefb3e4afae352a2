//! Docker's cgroup driver, which the dockershim of old kubelets insists on.

use std::io::{self, Read, Write};

use serde_json::Value;

use crate::model::cgroups::names::Driver;

pub fn driver(connection: &mut (impl Read + Write)) -> io::Result<Option<Driver>> {
    // HTTP/1.0 gets the body in one piece, and the connection closed after it.
    connection.write_all(b"GET /info HTTP/1.0\r\nHost: docker\r\n\r\n")?;
    let mut reply = Vec::new();
    connection.read_to_end(&mut reply)?;
    let body = memchr::memmem::find(&reply, b"\r\n\r\n").map(|headers_end| &reply[headers_end..]);
    let info = body.and_then(|body| serde_json::from_slice::<Value>(body).ok());
    Ok(info.and_then(|info| Driver::from_name(info["CgroupDriver"].as_str()?)))
}
