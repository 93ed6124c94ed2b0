//! The first bytes of a guest's connection: which protocol it speaks, and which host it asks for.
//!
//! Many sites share one address, so a name that the rules allow could be a door to one that they do not.

use std::io;

use rustls::server::Acceptor;
use stint_core::network::Name;
use tokio::net::TcpStream;

const MOST_BYTES: usize = 64 << 10;
const MOST_HEADERS: usize = 200;
const METHODS: [&[u8]; 9] =
    [b"GET ", b"HEAD ", b"POST ", b"PUT ", b"DELETE ", b"PATCH ", b"OPTIONS ", b"CONNECT ", b"TRACE "];

#[derive(Debug, PartialEq, Eq)]
pub enum Protocol {
    Http,
    Tls,
    Other,
}

impl Protocol {
    pub fn of(start: &[u8]) -> Self {
        match start {
            [22] | [22, 3, ..] => Self::Tls,
            _ if METHODS.iter().any(|method| start.starts_with(method)) => Self::Http,
            _ => Self::Other,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Greeting {
    Incomplete,
    Names(Name),
    Nameless,
    /// TLS whose server name cannot be read.
    Unreadable,
}

impl Greeting {
    pub fn parse(bytes: &[u8]) -> Self {
        match Protocol::of(bytes) {
            Protocol::Tls => Self::of_tls(bytes),
            Protocol::Http => Self::of_http(bytes),
            Protocol::Other => Self::Nameless,
        }
    }

    fn of_tls(mut bytes: &[u8]) -> Self {
        let mut acceptor = Acceptor::default();
        while !bytes.is_empty() {
            let read = acceptor.read_tls(&mut bytes);
            match (read, acceptor.accept()) {
                (Ok(1..), Ok(None)) => {}
                (_, Ok(Some(accepted))) => return Self::naming(accepted.client_hello().server_name()),
                _ => return Self::Unreadable,
            }
        }
        Self::Incomplete
    }

    fn of_http(bytes: &[u8]) -> Self {
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        match httparse::Request::new(&mut headers).parse(bytes) {
            Ok(httparse::Status::Partial) if bytes.contains(&b'\n') => Self::Incomplete,
            Ok(httparse::Status::Complete(_)) => {
                let host = headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"));
                Self::naming(host.and_then(|host| str::from_utf8(host.value).ok()?.split(':').next()))
            }
            // Other protocols have commands called GET too.
            _ => Self::Nameless,
        }
    }

    fn naming(host: Option<&str>) -> Self {
        host.and_then(Name::parse).map_or(Self::Nameless, Self::Names)
    }

    /// Also returns the bytes read, which are still to be passed on.
    pub async fn read(guest: &TcpStream) -> io::Result<(Self, Vec<u8>)> {
        let (mut bytes, mut reads) = (Vec::new(), 0);
        // Each read parses from the start, so their number is bounded too.
        while bytes.len() < MOST_BYTES && reads < 64 {
            guest.readable().await?;
            bytes.reserve(4096);
            match guest.try_read_buf(&mut bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                Ok(0) => return Ok((Self::Nameless, bytes)),
                other => reads += other.map(|_| 1)?,
            }
            match Self::parse(&bytes) {
                Self::Incomplete => {}
                greeting => return Ok((greeting, bytes)),
            }
        }
        Ok((Self::Unreadable, bytes))
    }
}
