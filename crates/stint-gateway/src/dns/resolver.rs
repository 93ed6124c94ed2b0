//! Look-ups upstream. They are the sandbox's traffic, and are counted before they are sent.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use hickory_proto::op::{Message, MessageType, Query, ResponseCode};
use hickory_proto::rr::{self, RData, Record, RecordType};
use stint_core::network::Name;
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

use super::{read_framed, write_framed};
use crate::link::Sandbox;
use crate::log::Tally;
use crate::meter::Direction;
use crate::namespace::DNS_PORT;
use crate::refusal::Refused;

/// All of them end before a guest's resolver, which waits 5 s, asks again.
const ATTEMPTS: usize = 3;
const ATTEMPT_TIMEOUT: Duration = Duration::from_millis(1500);
const MOST_ADDRESSES: usize = 8;
const LONGEST_TTL_SECONDS: u32 = 60;

/// From the sandbox's cache, the host's `/etc/hosts` or the resolver. Empty if the name has no IPv4 address.
pub async fn addresses(sandbox: &Sandbox, name: &Name) -> Result<Vec<Ipv4Addr>, Refused> {
    if let Some(known) = sandbox.names().cached(name) {
        return Ok(known);
    }
    let (mut found, mut ttl) = (Vec::new(), LONGEST_TTL_SECONDS);
    if sandbox.gateway.upstream().resolver.is_none() {
        found = in_hosts_file(&read("/etc/hosts"), name);
    }
    if found.is_empty() {
        for record in look_up(sandbox, name, RecordType::A).await? {
            if let RData::A(address) = record.data {
                found.push(address.0);
                ttl = ttl.min(record.ttl);
            }
        }
    }
    found.truncate(MOST_ADDRESSES);
    if !found.is_empty() {
        // At least until the connection that follows the look-up.
        sandbox.names().cache(name, found.clone(), Duration::from_secs(ttl.max(1).into()))?;
    }
    Ok(found)
}

pub async fn look_up(sandbox: &Sandbox, name: &Name, kind: RecordType) -> Result<Vec<Record>, Refused> {
    let _permit = sandbox.look_ups.take().ok_or(Refused::TooManyConnections)?;
    let servers = sandbox
        .gateway
        .upstream()
        .resolver
        .map_or_else(|| name_servers(&read("/etc/resolv.conf")), |it| vec![it]);
    let labels = name.as_str().split('.').map(str::as_bytes);
    let mut query = Message::query();
    query.metadata.recursion_desired = true;
    query.add_query(Query::query(rr::Name::from_labels(labels).map_err(|_| Refused::NoSuchName)?, kind));
    let bytes = query.to_vec().map_err(|_| Refused::NoSuchName)?;

    sandbox.meter.await_room(Direction::Sent, bytes.len()).await?;
    let exchange =
        Exchange { sandbox, tally: sandbox.log.note(name.as_str(), None, None), name, query, bytes };
    let mut failure = String::new();
    for server in servers.into_iter().cycle().take(ATTEMPTS) {
        let mut answer = exchange.ask(exchange.over_udp(server)).await?;
        if answer.as_ref().is_ok_and(|answer| answer.metadata.truncation) {
            answer = exchange.ask(exchange.over_tcp(server)).await?;
        }
        failure = match answer {
            Ok(answer) => match answer.metadata.response_code {
                ResponseCode::NoError => return Ok(answer.answers),
                ResponseCode::NXDomain => return Err(Refused::NoSuchName),
                code => format!("the resolver answered {code}"),
            },
            Err(error) => error.to_string(),
        };
    }
    Err(Refused::LookUpFailed(failure))
}

struct Exchange<'a> {
    sandbox: &'a Sandbox,
    tally: Tally<'a>,
    name: &'a Name,
    query: Message,
    bytes: Vec<u8>,
}

impl Exchange<'_> {
    /// The inner error is this server's, and another may be tried.
    async fn ask(
        &self,
        asking: impl Future<Output = io::Result<(Message, usize)>>,
    ) -> Result<io::Result<Message>, Refused> {
        self.spend(Direction::Sent, self.bytes.len()).await?;
        // The rules may have changed during a wait.
        self.sandbox.policy().admits_look_up(self.name)?;
        match timeout(ATTEMPT_TIMEOUT, asking).await.unwrap_or_else(|late| Err(late.into())) {
            Ok((answer, length)) => self.spend(Direction::Received, length).await.map(|()| Ok(answer)),
            Err(error) => Ok(Err(error)),
        }
    }

    async fn spend(&self, direction: Direction, bytes: usize) -> Result<(), Refused> {
        self.sandbox.meter.spend(direction, bytes).await.map(|()| self.tally.add(direction, bytes))
    }

    async fn over_udp(&self, server: SocketAddr) -> io::Result<(Message, usize)> {
        let any: IpAddr =
            if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).await?;
        socket.connect(server).await?;
        socket.send(&self.bytes).await?;
        let mut buffer = vec![0; 4096];
        loop {
            let length = socket.recv(&mut buffer).await?;
            if let Some(answer) = self.matching(&buffer[..length]) {
                return Ok(answer);
            }
        }
    }

    async fn over_tcp(&self, server: SocketAddr) -> io::Result<(Message, usize)> {
        let mut stream = TcpStream::connect(server).await?;
        write_framed(&mut stream, &self.bytes).await?;
        let answer = read_framed(&mut stream, u16::MAX.into()).await?;
        self.matching(&answer).ok_or_else(|| io::Error::other("the resolver answered another question"))
    }

    fn matching(&self, bytes: &[u8]) -> Option<(Message, usize)> {
        let answer = Message::from_vec(bytes).ok()?;
        let fits = answer.metadata.id == self.query.metadata.id
            && answer.metadata.message_type == MessageType::Response
            && answer.queries == self.query.queries;
        fits.then_some((answer, bytes.len()))
    }
}

fn read(path: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}

fn lines(text: &str) -> impl Iterator<Item = std::str::SplitWhitespace<'_>> {
    text.lines().filter_map(|line| line.split(['#', ';']).next()).map(str::split_whitespace)
}

fn name_servers(resolv_conf: &str) -> Vec<SocketAddr> {
    let listed = lines(resolv_conf).filter_map(|mut words| {
        words.next().filter(|word| *word == "nameserver")?;
        Some(SocketAddr::new(words.next()?.parse().ok()?, DNS_PORT))
    });
    Some(listed.collect::<Vec<_>>())
        .filter(|it| !it.is_empty())
        .unwrap_or_else(|| vec![(Ipv4Addr::LOCALHOST, DNS_PORT).into()])
}

fn in_hosts_file(hosts: &str, name: &Name) -> Vec<Ipv4Addr> {
    let listed = lines(hosts).filter_map(|mut words| {
        let address = words.next()?.parse().ok()?;
        words.any(|word| word.eq_ignore_ascii_case(name.as_str())).then_some(address)
    });
    listed.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_configuration_is_read_as_people_write_it() {
        let servers = name_servers(
            "# nameserver 192.0.2.9\r\nsearch test\r\nnameserver\t192.0.2.1 # first\r\nnameserver ::1",
        );
        assert_eq!(servers, ["192.0.2.1:53", "[::1]:53"].map(|it| it.parse().unwrap()));
        assert_eq!(name_servers(""), ["127.0.0.1:53".parse().unwrap()]);
        let hosts = "::1 a.test\n192.0.2.1 b.test A.test\r\n192.0.2.2 b.test # a.test\n";
        assert_eq!(in_hosts_file(hosts, &Name::parse("a.test").unwrap()), [Ipv4Addr::new(192, 0, 2, 1)]);
    }
}
