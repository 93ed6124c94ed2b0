//! The guest's name server.
//!
//! A name is answered with a stand-in address of the sandbox's own. So the gateway knows the name behind
//! each connection, and finds and checks the real address itself.

pub mod names;
mod resolver;

use std::io::{self, IoSlice, IoSliceMut};
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{DNSClass, RData, Record, RecordType};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, SockaddrIn, recvmsg, sendmsg};
pub use resolver::addresses;
use stint_core::network::Name;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::link::Sandbox;
use crate::refusal::Refused;
use crate::relay;

pub const MOST_LOOK_UPS: usize = 64;
const LARGEST_QUERY_BYTES: usize = 1232;
const TTL_SECONDS: u32 = 60;
const TCP_PATIENCE: Duration = Duration::from_secs(10);
/// Other types have no answer: they would give out real addresses.
const PASSED_ON: [RecordType; 7] = {
    use RecordType::{CAA, CNAME, MX, NS, SOA, SRV, TXT};
    [CAA, CNAME, MX, NS, SOA, SRV, TXT]
};

pub async fn serve_udp(sandbox: Arc<Sandbox>, socket: UdpSocket) {
    let (socket, turns) = (Arc::new(socket), Arc::new(Semaphore::new(MOST_LOOK_UPS)));
    while let Ok(turn) = turns.clone().acquire_owned().await {
        let received = socket.async_io(Interest::READABLE, || receive(&socket)).await;
        sandbox.look_up_pace.wait().await;
        let Ok(Some((query, guest, asked))) = received else { continue };
        let (own, socket) = (sandbox.clone(), socket.clone());
        sandbox.spawn(async move {
            if let Some(answer) = answer(&own, &query, false).await {
                // From the address that was asked, or the guest would not take it.
                let source = libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: asked, ipi_addr: asked };
                let control = [ControlMessage::Ipv4PacketInfo(&source)];
                let _ = sendmsg(
                    socket.as_raw_fd(),
                    &[IoSlice::new(&answer)],
                    &control,
                    MsgFlags::empty(),
                    Some(&guest),
                );
            }
            drop(turn);
        });
    }
}

fn receive(socket: &UdpSocket) -> io::Result<Option<(Vec<u8>, SockaddrIn, libc::in_addr)>> {
    let mut query = vec![0; LARGEST_QUERY_BYTES];
    let mut control = nix::cmsg_space!(libc::in_pktinfo);
    let mut buffers = [IoSliceMut::new(&mut query)];
    let message = recvmsg(socket.as_raw_fd(), &mut buffers, Some(&mut control), MsgFlags::empty())?;
    let (Some(guest), Some(ControlMessageOwned::Ipv4PacketInfo(packet))) =
        (message.address, message.cmsgs()?.next())
    else {
        return Ok(None);
    };
    let length = message.bytes;
    query.truncate(length);
    Ok(Some((query, guest, packet.ipi_addr)))
}

pub async fn serve_tcp(sandbox: &Sandbox, mut guest: TcpStream) -> io::Result<()> {
    relay::close_gently(&guest);
    loop {
        let query = timeout(TCP_PATIENCE, read_framed(&mut guest, LARGEST_QUERY_BYTES)).await??;
        sandbox.look_up_pace.wait().await;
        let answer = answer(sandbox, &query, true).await.ok_or(io::ErrorKind::InvalidData)?;
        timeout(TCP_PATIENCE, write_framed(&mut guest, &answer)).await??;
    }
}

async fn read_framed(stream: &mut TcpStream, most: usize) -> io::Result<Vec<u8>> {
    let length = Some(usize::from(stream.read_u16().await?)).filter(|length| *length <= most);
    let mut message = vec![0; length.ok_or(io::ErrorKind::InvalidData)?];
    stream.read_exact(&mut message).await.map(|_| message)
}

async fn write_framed(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}

/// A guest's query. Only its name and its type ever go upstream.
pub struct Question {
    message: Message,
    query: Query,
    /// Absent for what is no host's name, or is never looked up.
    pub name: Option<Name>,
}

impl Question {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let message = Message::from_vec(bytes).ok()?;
        let [query] = &message.queries[..] else { return None };
        let labels: Option<Vec<_>> = query
            .name
            .iter()
            .map(|label| str::from_utf8(label).ok().filter(|label| !label.contains('.')))
            .collect();
        let name = labels.and_then(|labels| Name::parse(&labels.join("."))).filter(|name| {
            let top = name.as_str().rsplit('.').next();
            query.query_class == DNSClass::IN && !matches!(top, Some("arpa" | "localhost"))
        });
        let asks =
            (message.metadata.message_type, message.metadata.op_code) == (MessageType::Query, OpCode::Query);
        asks.then_some(Self { query: query.clone(), message, name })
    }

    pub fn reply(&self, outcome: Result<Vec<Record>, ResponseCode>, over_tcp: bool) -> Option<Vec<u8>> {
        let mut reply = Message::response(self.message.metadata.id, OpCode::Query);
        reply.metadata.recursion_desired = self.message.metadata.recursion_desired;
        reply.metadata.recursion_available = true;
        reply.add_query(self.query.clone());
        match outcome {
            Ok(records) => reply.answers = records,
            Err(code) => reply.metadata.response_code = code,
        }
        let fits = |bytes: &Vec<u8>| over_tcp || bytes.len() <= self.message.max_payload().into();
        reply.to_vec().ok().filter(fits).or_else(|| reply.truncate().to_vec().ok())
    }

    pub fn address_record(&self, address: Ipv4Addr) -> Record {
        Record::from_rdata(self.query.name.clone(), TTL_SECONDS, RData::A(address.into()))
    }
}

async fn answer(sandbox: &Sandbox, query: &[u8], over_tcp: bool) -> Option<Vec<u8>> {
    let question = Question::parse(query)?;
    let Some(name) = &question.name else { return question.reply(Err(ResponseCode::NXDomain), over_tcp) };
    let outcome = records(sandbox, &question, name).await.map_err(|refused| {
        // Resolvers ask for both kinds of address at once, and that is one attempt.
        if question.query.query_type != RecordType::AAAA {
            sandbox.log.note(name.as_str(), None, Some(&refused));
        }
        match refused {
            Refused::InternetOff | Refused::NotAllowed | Refused::Denied | Refused::NoSuchName => {
                ResponseCode::NXDomain
            }
            _ => ResponseCode::ServFail,
        }
    });
    question.reply(outcome, over_tcp)
}

async fn records(sandbox: &Sandbox, question: &Question, name: &Name) -> Result<Vec<Record>, Refused> {
    sandbox.policy().admits_look_up(name)?;
    match question.query.query_type {
        RecordType::A => {
            // Behind a proxy, the host may be unable to tell which names exist.
            if sandbox.gateway.upstream().proxy.is_none() {
                match addresses(sandbox, name).await {
                    Ok(found) if found.is_empty() => return Ok(Vec::new()),
                    // The connection that follows is refused too, and it can say why.
                    Ok(_) | Err(Refused::DailyCap | Refused::SpendingLimit) => {}
                    Err(refused) => return Err(refused),
                }
            }
            Ok(vec![question.address_record(sandbox.names().stand_in(name)?)])
        }
        kind if PASSED_ON.contains(&kind) => resolver::look_up(sandbox, name, kind).await,
        _ => Ok(Vec::new()),
    }
}
