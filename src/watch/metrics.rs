//! Serving the last look's metrics. A request never touches the node, so it cannot delay a repair.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::os::deadline::Deadline;

/// So that one slow client does not keep the others waiting.
const THREADS: usize = 4;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_REQUEST_BYTES: usize = 8192;

/// Empty until the first look has ended.
#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<String>>);

impl Metrics {
    pub fn serve(address: SocketAddr) -> Result<Self> {
        let listener =
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        log::info!("serving metrics at http://{}/metrics", listener.local_addr()?);
        let metrics = Self::default();
        for _ in 0..THREADS {
            let (listener, metrics) = (listener.try_clone()?, metrics.clone());
            thread::Builder::new().spawn(move || metrics.accept(&listener))?;
        }
        Ok(metrics)
    }

    pub fn set(&self, text: String) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = text;
    }

    fn accept(&self, listener: &TcpListener) {
        for client in listener.incoming() {
            match client {
                Ok(client) => drop(self.answer(client)),
                // Out of descriptors or memory, it would fail again at once.
                Err(_) => thread::sleep(CLIENT_TIMEOUT),
            }
        }
    }

    fn answer(&self, mut client: TcpStream) -> io::Result<()> {
        let (method, target) = read_request(&mut client)?;
        let text = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let (status, body) = match (&*method, target.split('?').next()) {
            ("GET" | "HEAD", Some("/metrics")) if text.is_empty() => {
                ("503 Service Unavailable", "no look has ended yet\n")
            }
            ("GET" | "HEAD", Some("/metrics")) => ("200 OK", &*text),
            _ => ("404 Not Found", "there is only GET /metrics\n"),
        };
        let response = format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{}",
            body.len(),
            if method == "HEAD" { "" } else { body }
        );
        client.set_write_timeout(Some(CLIENT_TIMEOUT))?;
        client.write_all(response.as_bytes())
    }
}

/// The method and the target.
fn read_request(client: &mut TcpStream) -> io::Result<(String, String)> {
    let (mut buffer, mut length, deadline) =
        ([0; MAX_REQUEST_BYTES], 0, Deadline::after(CLIENT_TIMEOUT));
    loop {
        // A timeout of zero is an error.
        client.set_read_timeout(Some(deadline.remaining()))?;
        match client.read(&mut buffer[length..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => length += count,
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&buffer[..length]).map_err(io::Error::other)?.is_complete() {
            return Ok((
                request.method.unwrap_or_default().into(),
                request.path.unwrap_or_default().into(),
            ));
        }
    }
}
