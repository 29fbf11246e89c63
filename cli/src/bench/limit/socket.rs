//! A round trip on a TCP connection that both ends poll.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::Result;
use farwin::Communicator;

use super::on_both;
use crate::bench::case::{Case, Operation};
use crate::bench::timing::latency;
use crate::bench::{ORIGIN, TARGET};

const PATIENCE: Duration = Duration::from_secs(10);
/// After so many empty polls a rank yields, in case the other has no core of its own.
const POLLS: u32 = 1000;
/// The first byte of the last request.
const STOP: u8 = 0;

pub struct BareSocket(TcpStream);

impl BareSocket {
    /// Gives a socket to both ranks or to neither.
    pub fn connect(pair: &Communicator, target: IpAddr) -> Result<Option<Self>> {
        let port_of = |address: io::Result<SocketAddr>| address.map_or(0, |it| it.port());
        let listener =
            (pair.rank() == TARGET).then(|| TcpListener::bind((target, 0)).ok()).flatten();
        let mut port = [listener.as_ref().map_or(0, |listener| port_of(listener.local_addr()))];
        pair.broadcast(&mut port, TARGET)?;

        let call = || TcpStream::connect_timeout(&(target, port[0]).into(), PATIENCE).ok();
        let mut stream = (pair.rank() == ORIGIN && port != [0]).then(call).flatten();
        let mut caller = [stream.as_ref().map_or(0, |stream| port_of(stream.local_addr()))];
        pair.broadcast(&mut caller, ORIGIN)?;
        if let Some(listener) = listener.filter(|_| caller != [0]) {
            stream = listener.accept().ok().map(|(stream, _)| stream);
        }
        let is_ready = |it: &TcpStream| it.set_nodelay(true).and(it.set_nonblocking(true)).is_ok();
        let stream = stream.filter(is_ready);
        Ok(on_both(pair, stream.is_some())?.then_some(stream).flatten().map(Self))
    }

    pub fn limit(
        &mut self,
        pair: &Communicator,
        case: Case,
        time: Duration,
    ) -> Result<Option<f64>> {
        let (request, reply) = match case.operation {
            Operation::Get => (1, case.bytes),
            Operation::FenceEpoch => return Ok(None),
            _ => (case.bytes, 1),
        };
        let (mut request, mut reply) = (vec![!STOP; request], vec![1; reply]);
        if pair.rank() == TARGET {
            while self.receive(&mut request).map(|()| request[0] != STOP)? {
                self.send(&reply)?;
            }
            return Ok(None);
        }
        let latency =
            latency(time, || self.send(&request).and_then(|()| self.receive(&mut reply)))?;
        request[0] = STOP;
        self.send(&request)?;
        Ok(Some(latency.median))
    }

    fn send(&mut self, data: &[u8]) -> io::Result<()> {
        poll_until(data.len(), |done| self.0.write(&data[done..]))
    }

    fn receive(&mut self, data: &mut [u8]) -> io::Result<()> {
        poll_until(data.len(), |done| self.0.read(&mut data[done..]))
    }
}

fn poll_until(len: usize, mut transfer: impl FnMut(usize) -> io::Result<usize>) -> io::Result<()> {
    let (mut done, mut polls, mut since) = (0, 0u32, None);
    while done < len {
        match transfer(done) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => (done, polls, since) = (done + count, 0, None),
            Err(cause) if cause.kind() != ErrorKind::WouldBlock => return Err(cause),
            Err(_) if polls < POLLS => polls += 1,
            Err(_) if since.get_or_insert_with(Instant::now).elapsed() > PATIENCE => {
                return Err(ErrorKind::TimedOut.into());
            }
            Err(_) => std::thread::yield_now(),
        }
    }
    Ok(())
}
