//! Test hosts, in the calling thread's namespace. Each tells what it saw.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::thread;

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::rdata::TXT;
use hickory_proto::rr::{RData, Record, RecordType};
use parking_lot::Mutex;

use crate::world::{A, B, OWN, PRIVATE};

pub const RESOLVER: &str = "127.0.0.1:5353";

pub type Seen<T = String> = Arc<Mutex<Vec<T>>>;

pub fn resolver() -> Seen {
    let (socket, seen) = (UdpSocket::bind(RESOLVER).unwrap(), Seen::default());
    let names = seen.clone();
    thread::spawn(move || {
        let mut buffer = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut buffer) {
            let mut message = Message::from_vec(&buffer[..length]).unwrap().into_response();
            let query = message.queries[0].clone();
            let name = query.name.to_ascii().trim_end_matches('.').to_owned();
            let data = match &name[..] {
                _ if query.query_type == RecordType::TXT => {
                    Some(RData::TXT(TXT::try_new(std::iter::repeat_n([b't'; 200], 4)).unwrap()))
                }
                name => [("a.test", A), ("b.test", B), ("private.test", PRIVATE), ("own.test", OWN)]
                    .iter()
                    .find(|(domain, _)| name.ends_with(domain))
                    .map(|(_, address)| RData::A(address.parse().unwrap())),
            };
            match data {
                Some(data) => message.answers.push(Record::from_rdata(query.name, 60, data)),
                None => message.metadata.response_code = ResponseCode::NXDomain,
            }
            names.lock().push(name);
            socket.send_to(&message.to_vec().unwrap(), client).unwrap();
        }
    });
    seen
}

pub fn serve<T: Send + 'static>(
    address: &str,
    port: u16,
    handle: impl Fn(TcpStream, &Seen<T>) -> io::Result<()> + Send + Sync + 'static,
) -> Seen<T> {
    let (listener, seen, handle) =
        (TcpListener::bind((address, port)).unwrap(), Seen::default(), Arc::new(handle));
    let shared = seen.clone();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (handle, seen) = (handle.clone(), shared.clone());
            thread::spawn(move || handle(stream, &seen));
        }
    });
    seen
}

/// Notes each connection.
pub fn echo(address: &str, port: u16) -> Seen<()> {
    serve(address, port, |stream, seen| {
        seen.lock().push(());
        echo_all(stream)
    })
}

fn echo_all(mut stream: impl Read + Write) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    while let length @ 1.. = stream.read(&mut buffer)? {
        stream.write_all(&buffer[..length])?;
    }
    Ok(())
}

/// Notes the size of each read.
pub fn sink(address: &str, port: u16) -> Seen<u64> {
    serve(address, port, |mut stream, seen| {
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = stream.read(&mut buffer)? {
            seen.lock().push(length as u64);
        }
        Ok(())
    })
}

pub fn web(address: &str, port: u16) -> Seen {
    serve(address, port, answer_requests)
}

/// Notes each request, and sends it back. After an upgrade, it echoes.
pub fn answer_requests(mut stream: impl Read + Write, seen: &Seen) -> io::Result<()> {
    loop {
        let head = read_head(&mut stream)?;
        let header = |name: &str| head.lines().find_map(|line| line.strip_prefix(name)).unwrap_or("0");
        let mut body = vec![0; header("Content-Length: ").parse().unwrap()];
        stream.read_exact(&mut body)?;
        let request = head.clone() + &String::from_utf8(body).unwrap();
        seen.lock().push(request.clone());
        if header("Upgrade: ") != "0" {
            stream.write_all(
                b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n",
            )?;
            return echo_all(stream);
        }
        let (length, login) = (request.len(), header("Authorization: "));
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\nX-Login: {login}\r\n\r\n{request}")?;
        if head.starts_with("GET /last") {
            return stream.flush();
        }
    }
}

pub fn read_head(stream: &mut impl Read) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte)?;
        head.push(byte[0].into());
    }
    Ok(head)
}
