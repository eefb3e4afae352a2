//! Serving the last look's metrics. A request never touches the node, so it cannot delay a repair.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, poll};

/// A new client takes the place of the oldest, so idle connections cannot shut a scrape out.
const MOST_CLIENTS: usize = 256;
const MAX_REQUEST_BYTES: u64 = 8192;
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

/// Empty until the first look has ended.
#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<String>>);

impl Metrics {
    pub fn serve(address: SocketAddr) -> Result<Self> {
        let listener =
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        log::info!("serving metrics at http://{}/metrics", listener.local_addr()?);
        listener.set_nonblocking(true)?;
        let metrics = Self::default();
        let mut server = Server { listener, metrics: metrics.clone(), clients: VecDeque::new() };
        thread::Builder::new().spawn(move || server.run())?;
        Ok(metrics)
    }

    pub fn set(&self, text: String) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = text;
    }

    fn response(&self, method: &str, target: &str) -> Vec<u8> {
        let text = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let (status, body) = match (method, target.split('?').next()) {
            ("GET" | "HEAD", Some("/metrics")) if text.is_empty() => {
                ("503 Service Unavailable", "no look has ended yet\n")
            }
            ("GET" | "HEAD", Some("/metrics")) => ("200 OK", &*text),
            _ => ("404 Not Found", "there is only GET /metrics\n"),
        };
        format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{}",
            body.len(),
            if method == "HEAD" { "" } else { body }
        )
        .into_bytes()
    }
}

/// One thread serves all clients, and never waits for any one of them.
struct Server {
    listener: TcpListener,
    metrics: Metrics,
    /// The oldest comes first.
    clients: VecDeque<Client>,
}

struct Client {
    stream: TcpStream,
    request: Vec<u8>,
    /// What is still to be sent. Empty until the request is whole.
    response: Vec<u8>,
}

impl Server {
    fn run(&mut self) -> ! {
        loop {
            if let Err(error) = self.serve_those_ready() {
                log::debug!("cannot serve the metrics: {error}");
                // Without a pause, a lack of descriptors or memory would make this loop spin.
                thread::sleep(PAUSE_AFTER_ERROR);
            }
        }
    }

    fn serve_those_ready(&mut self) -> io::Result<()> {
        let mut events: Vec<_> = self.clients.iter().map(Client::awaited).collect();
        events.push(PollFd::new(&self.listener, PollFlags::IN));
        rustix::io::retry_on_intr(|| poll(&mut events, None))?;
        let ready: Vec<_> = events.iter().map(|event| !event.revents().is_empty()).collect();
        let mut is_ready = ready.into_iter();
        self.clients.retain_mut(|client| {
            // A client that fails is dropped, as one that has been served is.
            is_ready.next() == Some(false) || client.advance(&self.metrics).unwrap_or(false)
        });
        if let Some((stream, _)) = unless_blocked(self.listener.accept())? {
            stream.set_nonblocking(true)?;
            if self.clients.len() == MOST_CLIENTS {
                self.clients.pop_front();
            }
            self.clients.push_back(Client { stream, request: Vec::new(), response: Vec::new() });
        }
        Ok(())
    }
}

impl Client {
    fn awaited(&self) -> PollFd<'_> {
        let event = if self.response.is_empty() { PollFlags::IN } else { PollFlags::OUT };
        PollFd::new(&self.stream, event)
    }

    /// Reads or writes what it can at once. Returns whether more is to come.
    fn advance(&mut self, metrics: &Metrics) -> Result<bool> {
        if !self.response.is_empty() {
            let sent = unless_blocked(self.stream.write(&self.response))?;
            self.response.drain(..sent.unwrap_or(0));
            return Ok(!self.response.is_empty());
        }
        let room = MAX_REQUEST_BYTES - self.request.len() as u64;
        let end = unless_blocked((&self.stream).take(room).read_to_end(&mut self.request))?;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&self.request)?.is_complete() {
            self.response = metrics
                .response(request.method.unwrap_or_default(), request.path.unwrap_or_default());
        } else {
            ensure!(end.is_none(), "the request is cut short, or too long");
        }
        Ok(true)
    }
}

fn unless_blocked<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        outcome => outcome.map(Some),
    }
}
